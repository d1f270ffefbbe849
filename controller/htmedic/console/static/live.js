// Fetches the page again every few seconds while it can be seen, and says so when that fails.
import { byId, element } from "./common.js";
import { morph } from "./morph.js";
import { labelCells } from "./tables.js";
import { now, setNow, showTimes } from "./times.js";

const EVERY_MS = 3000;
const PATIENCE_MS = 15_000;
let timer;
let latest = 0;
let lastAnswer = now();

export async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const began = performance.now();
  let response, page;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {} // reported below
  if (turn !== latest) return;
  timer = setTimeout(() => document.hidden || refresh(), Math.max(EVERY_MS, 20 * Math.min(performance.now() - began, 500)));
  const [fresh, own] = [page?.body.dataset ?? {}, document.body.dataset];
  if (response?.status === 401) {
    warn("You have been signed out.", "Reload the page to sign in again.");
  } else if (fresh.holder && fresh.holder !== own.holder) {
    location.reload(); // another tab has signed in with another token, whose data must not appear under this name
  } else if (fresh.holder && response.ok && (response.redirected || fresh.code !== own.code)) {
    location.replace(response.url);
  } else if (fresh.holder && fresh.code === own.code) {
    show(page);
  } else if (page?.getElementById("problem")) {
    warn(page.getElementById("problem").textContent, "Trying again.");
  } else {
    warn("The controller does not answer.", "Trying again; if this lasts, check that it is running.");
  }
}

function show(page) {
  lastAnswer = Number(page.body.dataset.now);
  setNow(lastAnswer);
  showTimes(page);
  labelCells(page);
  for (const part of document.querySelectorAll("[data-live]")) morph(part, page.getElementById(part.id));
  byId("connection").hidden = true;
  document.body.classList.remove("out-of-touch");
  document.dispatchEvent(new Event("refreshed"));
}

function warn(problem, advice) {
  const banner = byId("connection");
  if (!banner.hidden && banner.firstChild.textContent === problem) return;
  const age = element("time");
  Object.assign(age.dataset, { since: lastAnswer, suffix: " ago" });
  banner.replaceChildren(element("b", "", problem), " This page is from ", age, `. ${advice}`);
  showTimes(banner);
  banner.hidden = false;
  document.body.classList.add("out-of-touch");
}

showTimes(document);
labelCells(document);
setInterval(() => showTimes(document), 1000);
timer = setTimeout(refresh, EVERY_MS);
addEventListener("pageshow", ({ persisted }) => persisted && refresh());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
