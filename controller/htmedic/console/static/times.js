// Ages count on between refreshes, by the controller's clock. Moments are shown in the browser's time zone.
let skew = Number(document.body.dataset.now) - Date.now() / 1000;

export const now = () => Date.now() / 1000 + skew;
export const setNow = (seconds) => (skew = seconds - Date.now() / 1000);

export function duration(seconds) {
  const left = Math.max(0, Math.round(seconds));
  for (const [size, unit, smaller, smallerUnit] of [[86400, "d", 3600, "h"], [3600, "h", 60, "m"], [60, "m", 1, "s"]]) {
    const rest = Math.floor((left % size) / smaller);
    if (left >= size) return `${Math.floor(left / size)}${unit}${rest ? ` ${rest}${smallerUnit}` : ""}`;
  }
  return `${left}s`;
}

/** `2026-01-31 14:05:09.250`, in local time. */
export function local(seconds) {
  const shifted = new Date(seconds * 1000 - new Date(seconds * 1000).getTimezoneOffset() * 60_000);
  return Number.isNaN(shifted.getTime()) ? "" : shifted.toISOString().slice(0, 23).replace("T", " ");
}

export function showTimes(within) {
  const selection = getSelection();
  for (const time of within.querySelectorAll("time")) {
    const { since, at, suffix } = time.dataset;
    const moment = local(Number(since ?? at)).slice(0, 19);
    const text = since ? duration(now() - since) + suffix : moment;
    if (time.title !== moment) time.title = moment;
    if (time.textContent !== text && (selection.isCollapsed || !selection.containsNode(time, true))) time.textContent = text;
  }
}
