// Every action is previewed first. Confirming sends only the preview's key, so it reaches exactly the jobs shown.
import { api, byId, counted, element, root } from "./common.js";
import { refresh } from "./live.js";

const VERBS = { release: "Release", hold: "Hold", remove: "Remove", resubmit: "Resubmit", advice: "Apply the advice to" };
const PAUSING = {
  pause: ["Pause", "Rules will only advise, for every owner and across restarts, until someone resumes them."],
  resume: ["Resume", "Rules in the mode “act” will change jobs again, beginning with those that wait now."],
};
const LISTED = 200;
const [dialog, options, confirm, close] = ["dialog", "dialog-options", "dialog-confirm", "dialog-close"].map(byId);
let turn = 0; // an answer to an earlier question is dropped

function show(title, body, offer) {
  byId("dialog-title").textContent = title;
  byId("dialog-body").replaceChildren(...body);
  if (!offer && document.activeElement === confirm) close.focus();
  Object.assign(confirm, { hidden: !offer, textContent: offer?.label, onclick: offer?.run });
  confirm.classList.toggle("danger", Boolean(offer?.danger));
  close.textContent = offer ? "Cancel" : "Close";
  if (!dialog.open) dialog.showModal();
  return ++turn;
}

const paragraph = (text, className = "") => element("p", className, text);
const problem = (error) => paragraph(`${error.message[0].toUpperCase()}${error.message.slice(1)}.`, "banner");
const badge = (word) => element("span", `badge ${word}`, word);

function link(id) {
  const [, schedd, local] = id.match(/^(?:(.*)#)?([^#]*)$/);
  const path = [schedd, local].filter(Boolean).map(encodeURIComponent).join("/");
  return Object.assign(element("a", "id", id), { href: `${root}/jobs/${path}` });
}

function table(jobs, cells) {
  const row = (job) => element("tr", "", ...cells(job).map((cell, index, all) => element("td", index === all.length - 1 ? "text fill" : "", cell)));
  const rows = element("div", "scroll", element("table", "", element("tbody", "", ...jobs.slice(0, LISTED).map(row))));
  return jobs.length > LISTED ? [rows, paragraph(`And ${counted(jobs.length - LISTED, "more job")}.`, "muted")] : jobs.length ? [rows] : [];
}

function tally(texts) {
  const counts = new Map();
  for (const text of texts) if (text) counts.set(text, (counts.get(text) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

async function preview(action, selection) {
  const mine = show(`${VERBS[action]} jobs`, [paragraph("Asking the schedd which jobs this means…", "muted")]);
  const { memory_mb: memory, reason } = options.elements;
  let answer;
  try {
    answer = await api("previews", { action, selection, reason: reason.value || null, memory_mb: memory.value ? Number(memory.value) : null });
  } catch (error) {
    if (mine === turn) show("Nothing was done", [problem(error)]);
    return;
  }
  if (mine !== turn) return;
  const label = `${VERBS[action]} ${counted(answer.count, "job")}`;
  const owners = tally(answer.jobs.map((job) => job.owner)).map(([owner, count]) => `${owner} (${count})`);
  const body = [
    ...answer.warnings.map((text) => paragraph(text, "banner")),
    ...tally(answer.jobs.map((job) => job.warning)).map(([text, count]) => paragraph(`${counted(count, "job")}: ${text}.`, "banner")),
    paragraph(answer.count ? `Only these jobs are acted on, and any that changes meanwhile is left. Owners: ${owners.slice(0, 10).join(", ")}${owners.length > 10 ? "…" : "."}` : "Nothing will be done."),
    ...(action === "resubmit" && !selection.ids ? [paragraph("This finds only held jobs. For those that have ended, tick them, or use their batch’s page.", "muted")] : []),
    ...table(answer.jobs, (job) => [link(job.id), job.owner ?? "", badge(job.state), `${job.kind.replaceAll("_", " ")}: ${job.reason}`]),
    ...(answer.skipped.length ? [element("h3", "", `${counted(answer.skipped.length, "job")} left out`)] : []),
    ...table(answer.skipped, (job) => [link(job.id), job.why]),
  ];
  const offer = { label, danger: action === "remove", run: () => apply(answer.preview, label) };
  show(answer.count ? `${label}?` : "No job to act on", body, answer.count && offer);
}

async function apply(key, label) {
  options.hidden = true;
  const mine = show(label, [paragraph("Under way. Closing this does not stop it.", "muted")]);
  let title, body;
  try {
    const { results } = await api(`previews/${key}/apply`, {});
    const done = results.filter((each) => each.outcome === "done");
    const ordered = [...results.filter((each) => each.outcome !== "done"), ...done];
    title = done.length === results.length ? `Done for ${counted(done.length, "job")}` : `Done for ${done.length} of ${counted(results.length, "job")}`;
    body = table(ordered, (each) => [link(each.id), badge(each.outcome), each.new_job ? element("span", "", "now ", link(each.new_job)) : (each.detail ?? "")]);
    document.dispatchEvent(new Event("acted"));
  } catch (error) {
    title = "That may not have been done";
    body = [problem(error), paragraph("The Actions page shows what was done. Look there before you try again.")];
  }
  if (mine === turn) show(title, body);
  refresh();
}

function offerAction(action, selection) {
  options.reset();
  options.hidden = action === "advice";
  options.elements.memory_mb.parentElement.hidden = !["release", "resubmit"].includes(action);
  let typing;
  options.onsubmit = (event) => event.preventDefault();
  options.oninput = () => {
    const mine = show(`${VERBS[action]} jobs`, [...byId("dialog-body").childNodes]); // the preview no longer holds
    clearTimeout(typing);
    typing = setTimeout(() => mine === turn && preview(action, selection), 500);
  };
  preview(action, selection);
}

function offerPause(which) {
  const [verb, text] = PAUSING[which];
  const run = () => api(which, {}).then(() => dialog.close(), (error) => show("That did not work", [problem(error)])).then(refresh);
  options.hidden = true;
  show(`${verb} automatic actions?`, [paragraph(text)], { label: verb, run });
}

if (dialog) {
  close.onclick = () => dialog.close();
  dialog.addEventListener("close", () => dialog.open || turn++);
  document.addEventListener("click", ({ target }) => {
    if (target.dataset.act) offerAction(target.dataset.act, JSON.parse(target.dataset.selection));
    else if (target.dataset.pause) offerPause(target.dataset.pause);
  });
}
