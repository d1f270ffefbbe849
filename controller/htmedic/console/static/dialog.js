// The one dialog. Its confirming button stays where it is, runs once however often it is pressed, and answers to Enter.
import { byId, element, root } from "./common.js";
import { refresh } from "./live.js";

const SLOW_MS = 5000;
const A_NAME = /^(htmedic|\S*([\d_@#]|\.\w))/; // such as a host's, which a capital would change
const [dialog, form, options, note, confirm, close] = ["", "-form", "-options", "-note", "-confirm", "-close"].map((part) => byId(`dialog${part}`));
let opening = 0;

export const paragraph = (text, className = "") => element("p", className, text);
export const sentence = (text) => (A_NAME.test(text) ? text : text[0].toUpperCase() + text.slice(1)).replace(/[^.?!]$/, "$&.");

/** Why a request failed and, if the sign-in has ended, the way to go on without losing what was typed. */
export function problem(error) {
  if (error.status !== 401) return [paragraph(sentence(error.message), "banner")];
  const link = Object.assign(element("a", "", "Sign in again in a new tab"), { href: `${root}/signin`, target: "_blank" });
  return [element("p", "banner", "The sign-in of this page has ended. ", link, ", then try again here.")];
}

function field({ label, wide, ...input }) {
  return element("label", wide ? "wide" : "", `${label} `, Object.assign(element("input"), { autocomplete: "off" }, input));
}

/**
 * Begins a conversation. Once the dialog has been closed, or opened for something else, its methods change nothing.
 * A field is `{name, label, wide}` and any properties of an input, such as `value`, `placeholder` and `required`.
 */
export function openDialog(fields = []) {
  const mine = ++opening;
  const current = () => mine === opening;
  let offer, running, slow;
  options.replaceChildren(...fields.map(field));
  options.hidden = !fields.length;
  form.oninput = null;
  if (dialog.open) close.focus(); // or one more Enter would confirm what has not been read
  const inputs = [...options.querySelectorAll("input")];
  const showButton = () => confirm.setAttribute("aria-disabled", Boolean(running || offer?.disabled));
  const conversation = {
    isOpen: current,
    values: () => Object.fromEntries(inputs.map((input) => [input.name, input.value.trim()])),
    onInput: (listener) => (form.oninput = listener),
    /** The button is `{label, run, danger, disabled}`. While it is disabled, `run` must do nothing that needs consent. */
    offer(button) {
      if (!current()) return;
      offer = button;
      if (!offer && document.activeElement === confirm) close.focus();
      Object.assign(confirm, { hidden: !offer, textContent: offer?.label });
      confirm.classList.toggle("danger", Boolean(offer?.danger));
      showButton();
    },
    /** `over` puts the fields away, as there is nothing left to cancel. */
    show(title, body, button, over = !button) {
      if (!current()) return;
      byId("dialog-title").textContent = title;
      byId("dialog-body").replaceChildren(...body);
      conversation.wait("");
      conversation.offer(button);
      close.textContent = over ? "Close" : "Cancel";
      if (over && dialog.open) close.focus();
      options.hidden = over || !fields.length;
      if (dialog.open) return;
      dialog.showModal();
      inputs.find((input) => input.required && !input.value)?.focus();
    },
    wait(text, whenSlow = text) {
      if (!current()) return;
      clearTimeout(slow);
      note.textContent = text;
      slow = setTimeout(() => current() && (note.textContent = whenSlow), SLOW_MS);
    },
    underWay(whenSlow) {
      if (!current()) return;
      close.textContent = "Close";
      conversation.wait("Under way. Closing this does not stop it.", `${whenSlow} Closing this does not stop it.`);
    },
    close: () => current() && dialog.close(),
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (running || !offer) return;
    const hold = (on) => {
      running = on;
      for (const input of inputs) input.readOnly = on;
      if (current()) showButton();
    };
    hold(true);
    try {
      await offer.run();
    } finally {
      hold(false);
    }
  };
  return conversation;
}

/** Asks before one request. `run` may be run again after a failure, so doing it twice must do no harm. */
export function confirmWith({ title, text, label, run }) {
  const conversation = openDialog();
  const button = { label, run: carryOut };
  async function carryOut() {
    conversation.underWay("The controller has not answered yet.");
    try {
      await run();
      conversation.close();
    } catch (error) {
      conversation.show(error.refused ? "Nothing was done" : "It is not known whether that was done", [...problem(error), paragraph(text)], button);
    }
    refresh();
  }
  conversation.show(title, [paragraph(text)], button);
}

if (dialog) {
  close.onclick = () => dialog.close();
  dialog.addEventListener("close", () => dialog.open || opening++);
  dialog.addEventListener("keydown", (event) => event.key === "Enter" && event.repeat && event.preventDefault());
  // The second click of a double click would land on whatever the first has put in the button's place.
  let onButton = false;
  document.addEventListener("click", (event) => {
    if (event.detail < 2) onButton = event.target.matches("dialog button, [data-act], [data-undo], [data-pause], [data-node-action]");
    else if (onButton || (dialog.open && event.target.matches("button"))) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, true);
}
