export const root = document.documentElement.dataset.root;
export const byId = (id) => document.getElementById(id);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Strings become text, never markup. The marks that would reorder a line are replaced. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.map((child) => (typeof child === "string" ? printable(child) : child)));
  return made;
}

export const printable = (text) => text.replace(/[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g, " ");

/**
 * POSTs if there is a body. Throws an Error whose message is for the user, with the `status` if there was an answer,
 * and `refused` if that answer means that nothing was done.
 */
export async function api(path, body) {
  const headers = { "Content-Type": "application/json", "X-HTMedic-Page-Of": document.body.dataset.holder ?? "" };
  const response = await fetch(`${root}/api/v1/${path}`, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) }).catch(() => {
    throw new Error("the controller does not answer");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const { status } = response;
  const detail = answer?.detail ?? (response.ok ? "the answer was cut short" : `the answer was ${status} ${response.statusText}`);
  const complaint = ({ loc, msg, type }) => (type === "value_error" ? msg.replace("Value error, ", "") : `${loc.at(-1)}: ${msg}`);
  const refused = (status >= 400 && status < 500) || (status === 503 && Boolean(answer?.detail)); // a proxy's 503 proves nothing
  throw Object.assign(new Error(Array.isArray(detail) ? detail.map(complaint).join("; ") : detail), { status, refused });
}
