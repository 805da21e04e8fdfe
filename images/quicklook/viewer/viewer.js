const $ = (id) => document.getElementById(id);
const encode = encodeURIComponent;
const PAGE_SIZE = 20;
const EXTRA_ZOOM = 3; // steps beyond one screen pixel for each CCD pixel
let listing = null; // the newest request for a page of visits
let opened = null; // aborts all that belongs to the open visit

async function ask(path, options) {
  const reply = await fetch(`../${path}`, options);
  return { status: reply.status, body: await reply.json() };
}

async function* visitsAfter(after) {
  const { date, type } = Object.fromEntries(new FormData($("filter")));
  while (after !== null) {
    const { status, body } = await ask(`targets?limit=200&after=${encode(after)}`);
    if (status !== 200) throw new Error(body.error);
    for (const { id, metadata: { raw } } of body.targets) {
      const isOfType = String(raw?.data_type).toLowerCase().startsWith(type.trim().toLowerCase());
      if (raw && isOfType && String(raw.date).startsWith(date)) yield { ...raw, id };
    }
    after = body.next;
  }
}

// `starts` holds, for this page and each before it, the id after which it begins.
async function showPage(starts = [""]) {
  const visits = (listing = []);
  for await (const visit of visitsAfter(starts.at(-1))) if (visits.push(visit) > PAGE_SIZE) break;
  if (listing !== visits) return;
  const hasMore = visits.splice(PAGE_SIZE).length > 0;
  $("visits").replaceChildren(...visits.map(({ id, date, data_type }) => {
    const item = document.createElement("li");
    const link = Object.assign(document.createElement("a"), { href: `#${encode(id)}`, textContent: id });
    item.append(link, [date, data_type].filter(Boolean).join(", "));
    return item;
  }));
  Object.assign($("previous"), { disabled: starts.length < 2, onclick: () => showPage(starts.slice(0, -1)) });
  Object.assign($("next"), { disabled: !hasMore, onclick: () => showPage([...starts, visits.at(-1).id]) });
}

function followStages(id) {
  const stages = {};
  const events = new EventSource(`../events?target=${encode(id)}`);
  events.onmessage = ({ data }) => {
    const { work, stage, bytes_done, bytes_total } = JSON.parse(data);
    stages[work] = stage;
    $("stages").textContent = Object.entries(stages).map((pair) => pair.join(": ")).join(", ");
    Object.assign($("progress"), { hidden: !bytes_total, max: bytes_total || 1, value: bytes_done ?? 0 });
  };
  return events;
}

async function openVisit(retry) {
  opened?.abort();
  const { signal } = (opened = new AbortController());
  const id = decodeURIComponent(location.hash.slice(1));
  if (!id) return;
  $("title").textContent = id;
  $("stages").textContent = $("error").textContent = "";
  $("retry").hidden = true;
  const merge = `targets/${encode(id)}/works/merge`;
  const events = followStages(id);
  signal.addEventListener("abort", () => events.close());

  let reply = await ask(`${merge}?retry=${retry}`, { method: "POST", signal });
  while (reply.status === 202 || reply.status === 429) {
    if (reply.status === 429) {
      $("stages").textContent = "waiting for room in the cluster";
      await new Promise((resume) => setTimeout(resume, 5000));
    }
    reply = await ask(`${merge}?wait=25`, { method: "POST", signal });
  }
  events.close();
  $("progress").hidden = true;
  if (reply.status !== 200) {
    $("stages").textContent = "failed";
    $("retry").hidden = false;
    throw new Error(reply.body.error);
  }
  const { metadata } = reply.body;
  $("stages").textContent = `ready: ${metadata.ccds} CCDs, ${metadata.tiles} tiles`;
  const map = showTiles(`../${merge}/artifacts/tiles`, metadata);
  signal.addEventListener("abort", () => map.remove());
}

function showTiles(base, { width, height, levels }) {
  // Zoom 0 is full resolution, and Leaflet counts rows downwards from the plane's lower edge.
  const Tiles = L.TileLayer.extend({ getTileUrl: ({ x, y, z }) => `${base}/${-z}/${x}_${-y - 1}.png` });
  const bounds = L.latLngBounds([0, 0], [height, width]);
  const zooms = { minZoom: 1 - levels, maxZoom: EXTRA_ZOOM };
  const map = L.map("sky", { crs: L.CRS.Simple, attributionControl: false, ...zooms });
  map.fitBounds(bounds);
  new Tiles("", { bounds, maxNativeZoom: 0, ...zooms }).addTo(map);
  return map;
}

$("filter").oninput = () => showPage();
$("filter").onsubmit = (event) => event.preventDefault();
$("retry").onclick = () => openVisit(true);
onhashchange = () => openVisit(false);
onunhandledrejection = ({ reason }) => {
  if (reason.name !== "AbortError") $("error").textContent = reason.message;
};
showPage();
openVisit(false);
