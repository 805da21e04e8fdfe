// Run, retry and cancel. Each first says what it will do, and waits for a yes.
import { withQuery } from "./address.js";
import { ask, targetPath, workPath } from "./api.js";
import { doubt, refreshFeeds } from "./feeds.js";
import { counted, sentence } from "./format.js";
import { h, loading, note, problem } from "./html.js";
import { redraw } from "./redraw.js";
import { isActive } from "./states.js";

const MS_UNTIL_GIVEN_UP = 45000;
let open = null; // {title, body, yes, path, error, isBusy}

const askInTime = (path, method) => ask(path, { method, signal: AbortSignal.timeout(MS_UNTIL_GIVEN_UP) });

export function closeDialog() {
  document.querySelector("dialog").close(); // which gives the focus back
  open = null;
  redraw();
}

function planOf(steps, target) {
  const step = (each) => h.li({},
    h.strong({}, each.work), each.target !== target && ` on ${each.target}`, ": ",
    each.state === "running" ? "it is running already" : each.error ?? each.reason,
    Object.entries(each.members).map(([work, count]) => `. First, ${work} is made on ${counted(count, "target")}`));
  return [
    h.p({}, steps.length > 1 ? "This brings up to date, in order:" : "This brings up to date:"),
    h.ol({}, steps.map(step)),
    note("An earlier result stays until a whole new one replaces it."),
  ];
}

async function offerRun(target, work, verb) {
  const offer = (open = { title: `${verb} ${work} on ${target}?` });
  redraw();
  try {
    const { steps } = await askInTime(`${workPath(target, work)}/plan`);
    offer.body = steps.length ? planOf(steps, target) : h.p({}, "It is current, so there is nothing to run.");
    if (steps.length) Object.assign(offer, { yes: verb, path: `${workPath(target, work)}?retry=true` });
  } catch (error) {
    offer.error = error.message;
  }
  redraw();
}

export function runButton(target, { name, state, defined }) {
  if (!defined || ["current", "skipped"].includes(state) || isActive(state)) return null;
  const verb = ["failed", "cancelled"].includes(state) ? "Retry" : "Run";
  const onClick = () => offerRun(target, name, verb);
  return h.button({ class: "primary", "aria-label": `${verb} ${name}`, disabled: !!doubt(), onClick }, `${verb}…`);
}

export function cancelButton(target, active, work) {
  const fate = ({ name, state }) =>
    h.li({}, h.strong({}, name), state === "waiting" ? " will not be started" : " will be stopped");
  const onClick = () => {
    open = {
      title: work ? `Cancel ${work} on ${target}?` : `Cancel all runs on ${target}?`,
      body: [h.ul({}, active.map(fate)), note("Whatever waits for this gives up. Finished results stay.")],
      yes: "Stop",
      path: withQuery(`${targetPath(target)}/cancel`, { work }),
    };
    redraw();
  };
  return h.button({ "aria-label": `Cancel ${work ?? "all"}`, disabled: !!doubt(), onClick }, work ? "Cancel…" : "Cancel all…");
}

async function carryOut(offer) {
  Object.assign(offer, { isBusy: true, error: null });
  redraw();
  try {
    const { cancelled, requests } = await askInTime(offer.path, "POST");
    if (cancelled?.length === 0 && !requests.length) {
      offer.error = "this service found nothing to stop. The run has ended, or belongs to an `lw submit` on some machine.";
    } else if (open === offer) closeDialog();
  } catch (error) {
    offer.error = error.message + (error.isOutage ? " It may have been done even so." : "");
  }
  offer.isBusy = false;
  refreshFeeds();
  redraw();
}

export function dialog() {
  const offer = open;
  const ref = (box) => box && offer && !box.open && box.showModal();
  return h.dialog({ "aria-labelledby": "question", ref, onCancel: closeDialog }, offer && [
    h.h2({ id: "question" }, offer.title),
    h.div({}, offer.body ?? (!offer.error && loading()), offer.error && problem(sentence(offer.error))),
    h.footer({},
      h.button({ onClick: closeDialog }, "Back"),
      offer.yes && h.button({ class: "primary", disabled: offer.isBusy, onClick: () => carryOut(offer) }, offer.yes)),
  ]);
}
