// The job page: the moment whose processes are shown, and the job's ad.
import { api, byId, counted, element } from "./common.js";
import { refresh } from "./live.js";
import { local, now } from "./times.js";

function choose(moment) {
  const address = new URL(location);
  address.searchParams.set("at", moment.toFixed(3));
  history.replaceState(null, "", address);
  refresh();
}

function showMoment() {
  const slider = byId("moment");
  if (!slider) return;
  if (document.activeElement !== slider) slider.value = slider.getAttribute("value");
  slider.ariaValueText = local(JSON.parse(slider.dataset.moments)[slider.value]).slice(0, 19);
}

document.addEventListener("change", ({ target }) => target.id === "moment" && choose(JSON.parse(target.dataset.moments)[target.value]));
document.addEventListener("moment", (event) => choose(event.detail));
document.addEventListener("refreshed", showMoment);
showMoment();

const panel = byId("ad");
if (panel) {
  const [find, again, note, rows] = ["input", "button", "p", "tbody"].map((tag) => panel.querySelector(tag));
  const filter = () => {
    for (const row of rows.children) row.hidden = !row.textContent.toLowerCase().includes(find.value.toLowerCase());
  };
  const read = async () => {
    note.textContent = "Asking the schedd…";
    try {
      const { ad } = await api(`jobs/${encodeURIComponent(panel.dataset.job)}/ad`);
      const attributes = Object.entries(ad ?? {}).sort(([a], [b]) => a.localeCompare(b));
      rows.replaceChildren(...attributes.map(([name, value]) => element("tr", "id", element("th", "", name), element("td", "text fill", value))));
      const age = element("time", "", "0s ago");
      Object.assign(age.dataset, { since: now(), suffix: " ago" });
      note.replaceChildren(...(ad ? [`${counted(attributes.length, "attribute")}, read `, age] : ["Neither the queue nor the schedd’s history has this job any more."]));
      filter();
    } catch (error) {
      note.textContent = `The ad could not be read: ${error.message}.`;
    }
  };
  find.oninput = filter;
  again.onclick = read;
  panel.addEventListener("toggle", () => panel.open && read());
}
