// Every action is previewed first. Confirming sends only the preview's key, so it reaches exactly the jobs shown.
import { api, counted } from "./common.js";
import { confirmWith, openDialog, paragraph, problem } from "./dialog.js";
import { refresh } from "./live.js";
import { applied, lookAtActions, planned } from "./outcomes.js";

const VERBS = {
  release: "Release", hold: "Hold", remove: "Remove", resubmit: "Resubmit", advice: "Apply the advice to", edit: "Change the request of", undo: "Undo for",
};
const PAUSING = {
  pause: ["Pause", "Rules will only advise, for every owner and across restarts, until someone resumes them."],
  resume: ["Resume", "Rules in the mode “act” will change jobs again, beginning with those that wait now."],
};
const REASON = { name: "reason", label: "Reason, for the journal", wide: true, maxLength: 300, placeholder: "optional" };
const MEMORY = { name: "memory_mb", label: "Set memory to", maxLength: 30, placeholder: "such as 4 GB" };
const FIELDS = { release: [MEMORY, REASON], resubmit: [MEMORY, REASON], edit: [{ ...MEMORY, required: true }, REASON], advice: [] };
const TYPING_MS = 500;
const READING_MS = 1000;

/** What a person consents to. The reason is no part of it. */
const substance = (preview) => JSON.stringify([preview.jobs.map((job) => [job.id, job.kind, job.warning]), preview.irreversible]);
const removals = (preview) => preview.jobs.filter((job) => job.kind === "remove").length;

function offerAction(request) {
  const { action } = request;
  const dialog = openDialog(FIELDS[action] ?? [REASON]);
  const heading = action === "undo" ? "Undo" : `${VERBS[action]} jobs`;
  const lookFirst = (label) => ({ label, run: look });
  let shown; // the preview on the screen, the values that it was made with, and its button
  let read; // the last preview that there has been time to read
  let asked = 0;
  let typing;

  /** The preview for what the fields hold now, unless it has been overtaken or refused. */
  async function look() {
    clearTimeout(typing);
    const [mine, values] = [++asked, dialog.values()];
    dialog.wait("Asking the schedd which jobs this means…", "The schedd is slow to answer. Nothing has been done, and you may cancel.");
    let preview;
    try {
      preview = await api("previews", { ...request, ...Object.fromEntries(Object.entries(values).filter(([, value]) => value)) });
    } catch (error) {
      if (mine === asked) fail(error);
      return null;
    }
    if (mine !== asked || !dialog.isOpen()) return null;
    const label = preview.count ? `${VERBS[action]} ${counted(preview.count, "job")}` : heading;
    const body = planned(preview);
    if (!preview.count) {
      shown = null;
      dialog.show("No job to act on", [...body, paragraph("Nothing will be done.")], null, !values.memory_mb);
      return null;
    }
    if (shown && shown.values.memory_mb === values.memory_mb) setTimeout(() => (read = preview), READING_MS);
    else read = preview;
    shown = { preview, values, button: { label, danger: action === "remove" || removals(preview) > 0, run: confirm } };
    dialog.show(action !== "remove" && removals(preview) ? `${label}, and so remove ${removals(preview)}?` : `${label}?`, body, shown.button);
    return preview;
  }

  function fail(error) {
    shown = null;
    dialog.show("Nothing was done", problem(error), lookFirst("Try again"));
  }

  async function confirm() {
    const [consented, values] = [substance(read), dialog.values()];
    if (values.memory_mb !== shown.values.memory_mb) return look(); // a new request is always seen first
    clearTimeout(typing);
    asked++;
    const preview = values.reason === shown.values.reason ? shown.preview : await look();
    if (!preview) return;
    if (substance(preview) === consented) return apply(preview.preview);
    read = preview;
    dialog.wait("The jobs have changed meanwhile, so nothing was done. Look at them, and confirm again.");
  }

  /** With `again`, the controller repeats its first answer if it has had this key before. */
  async function apply(key, again = false) {
    dialog.underWay("The schedd is slow to answer. htmedic goes on, and the Actions page will show the outcome.");
    try {
      const answer = await api(`previews/${key}/apply${again ? "?again=true" : ""}`, {});
      const { title, body } = applied(answer);
      const undo = { label: "Undo…", run: () => offerAction({ action: "undo", undo: answer.action_id }) };
      dialog.show(title, body, answer.can_undo ? undo : null, true);
      document.dispatchEvent(new Event("acted"));
    } catch (error) {
      if (error.refused && !again) fail(error);
      else {
        const forgotten = error.status === 400;
        const advice = lookAtActions(`shows what was done. ${forgotten ? "Look there before you try again." : "Asking again is safe: it cannot act twice."}`);
        dialog.show("It is not known whether that was done", [...problem(error), advice], !forgotten && { label: "Ask again", run: () => apply(key, true) }, true);
      }
    }
    refresh();
  }

  dialog.onInput(() => {
    clearTimeout(typing);
    asked++;
    const { memory_mb: memory } = dialog.values();
    if (shown) dialog.offer({ ...shown.button, disabled: memory !== shown.values.memory_mb });
    if (memory || action !== "edit") typing = setTimeout(() => dialog.isOpen() && look(), TYPING_MS);
  });
  if (action === "edit") {
    dialog.show(heading, [paragraph("Give the new request_memory, higher or lower, to see what would change.")], lookFirst("Preview"));
  } else {
    dialog.show(heading, [], { label: "Confirm", disabled: true, run() {} });
    look();
  }
}

function offerPause(which) {
  const [label, text] = PAUSING[which];
  confirmWith({ title: `${label} automatic actions?`, text, label, run: () => api(which, {}) });
}

document.addEventListener("click", ({ target }) => {
  const { act, selection, undo, pause } = target.closest("button")?.dataset ?? {};
  if (act) offerAction({ action: act, selection: JSON.parse(selection) });
  else if (undo) offerAction({ action: "undo", undo });
  else if (pause) offerPause(pause);
});
