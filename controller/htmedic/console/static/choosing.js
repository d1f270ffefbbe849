// The ticked jobs of a list. A job stays chosen when it drops off the page.
import { byId, counted, element } from "./common.js";

const chosen = new Set();
const boxes = () => [...document.querySelectorAll("input[data-job]")];

function show() {
  const bar = byId("chosen");
  if (!bar) return;
  for (const box of boxes()) box.checked = chosen.has(box.dataset.job);
  const ticked = boxes().filter((box) => box.checked).length;
  Object.assign(byId("choose-all"), { checked: ticked && ticked === boxes().length, indeterminate: ticked && ticked < boxes().length });
  const selection = chosen.size ? { ids: [...chosen] } : JSON.parse(bar.dataset.all);
  const text = chosen.size ? `${counted(chosen.size, "job")} chosen ` : selection ? "All that match:" : "Tick jobs, or filter, to act:";
  const label = bar.firstElementChild;
  if (label.firstChild?.data !== text) {
    label.replaceChildren(text, ...(chosen.size ? [Object.assign(element("button", "link", "(clear)"), { onclick: clear })] : []));
  }
  for (const button of bar.querySelectorAll("[data-act]")) {
    button.disabled = !selection;
    button.dataset.selection = JSON.stringify(selection);
  }
}

function clear() {
  chosen.clear();
  show();
}

document.addEventListener("change", ({ target }) => {
  for (const box of boxes()) {
    if (box === target || target.id === "choose-all") chosen[target.checked ? "add" : "delete"](box.dataset.job);
  }
  show();
});
document.addEventListener("refreshed", show);
document.addEventListener("acted", clear);
show();
