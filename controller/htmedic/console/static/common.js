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

/** POSTs if there is a body. Throws an Error whose message is for the user, with the `status` if there was an answer. */
export async function api(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`${root}/api/v1/${path}`, options).catch(() => {
    throw new Error("the controller does not answer");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const detail = answer?.detail ?? `the answer was ${response.status} ${response.statusText}`;
  const message = Array.isArray(detail) ? detail.map((each) => `${each.loc.at(-1)}: ${each.msg}`).join("; ") : detail;
  throw Object.assign(new Error(message), { status: response.status });
}
