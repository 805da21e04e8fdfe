// The query of the address says all that is shown, so every view can be linked to.
let changed = () => {};

export function withQuery(path, fields) {
  const given = Object.entries(fields).filter(([, value]) => value || value === 0);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const address = () => Object.fromEntries(new URLSearchParams(location.search));
export const link = (fields) => withQuery("./", fields);

export function go(href, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href);
  changed();
}

export function watchAddress(listener) {
  changed = listener;
  addEventListener("popstate", () => changed());
  addEventListener("click", (event) => {
    const anchor = event.target.closest("a[href]");
    const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    if (anchor?.pathname === location.pathname && !opensElsewhere) {
      event.preventDefault();
      go(anchor.href);
    }
  });
}
