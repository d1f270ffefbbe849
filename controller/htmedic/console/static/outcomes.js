// What the dialog shows of a preview, and of its results.
import { counted, element, root } from "./common.js";
import { paragraph, sentence } from "./dialog.js";

const LISTED = 200;
const badge = (word) => element("span", `badge ${word}`, word);
const isCluster = (id) => !/\.\d+$/.test(id); // its row stands for all that its factory has yet to make
const sentences = (texts, className) => (texts ?? []).map((text) => paragraph(sentence(text), className));

function link(id) {
  const [, schedd, local] = id.match(/^(?:(.*)#)?([^#]*)$/);
  const batch = `${root}/batch?${new URLSearchParams({ cluster: local, ...(schedd && { schedd }) })}`;
  const path = [schedd, local].filter(Boolean).map(encodeURIComponent).join("/");
  return Object.assign(element("a", "id", id), { href: isCluster(id) ? batch : `${root}/jobs/${path}` });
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

export function planned(preview) {
  const owners = tally(preview.jobs.map((job) => job.owner)).map(([owner, count]) => (preview.unmade ? owner : `${owner} (${count})`));
  const whose = `Owners: ${owners.slice(0, 10).join(", ")}${owners.length > 10 ? "…" : "."}`;
  return [
    ...sentences(preview.summary, "lead"),
    ...sentences(preview.irreversible, "banner grave"),
    ...sentences(preview.warnings, "banner"),
    ...sentences(tally(preview.jobs.map((job) => job.kind !== "remove" && job.warning)).map(([text, count]) => `For ${count > 1 ? "each of " : ""}${counted(count, "job")}: ${text}`), "banner"),
    ...(preview.jobs.length ? [paragraph(`Only these jobs are acted on, and any that changes meanwhile is left. ${whose}`, "muted")] : []),
    ...table(preview.jobs, (job) => [link(job.id), job.owner ?? "", badge(job.state), `${job.kind.replaceAll("_", " ")}: ${job.reason}`]),
    ...(preview.skipped.length ? [element("h3", "", `${counted(preview.skipped.length, "job")} left out`)] : []),
    ...table(preview.skipped, (job) => [link(job.id), job.why]),
  ];
}

export const lookAtActions = (text) => element("p", "", "The ", Object.assign(element("a", "", "Actions page"), { href: `${root}/actions` }), ` ${text}`);

export function applied({ results, summary }) {
  const [done, pending] = [["done"], ["pending", "unknown"]].map((outcomes) => results.filter((each) => outcomes.includes(each.outcome)));
  const ordered = [...results.filter((each) => each.outcome !== "done"), ...done];
  const all = counted(results.length, "job");
  const countable = !results.some((each) => isCluster(each.id));
  let title = countable ? `Done for ${done.length} of ${all}` : "Done in part";
  if (!done.length) title = pending.length ? "Not yet finished" : "Not done";
  else if (done.length === results.length) title = countable ? `Done for ${all}` : "Done";
  const body = [
    ...sentences(summary, "lead"),
    ...(pending.length ? [lookAtActions("will show the outcome. htmedic finishes this by itself once the schedd answers, so do not repeat it.")] : []),
    ...table(ordered, (each) => [link(each.id), badge(each.outcome), each.new_job ? element("span", "", "now ", link(each.new_job)) : (each.detail ?? "")]),
  ];
  return { title, body };
}
