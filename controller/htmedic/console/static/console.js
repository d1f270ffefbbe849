// The server renders every page. These modules keep it fresh, draw its charts, and carry out actions.
import "./acting.js";
import "./choosing.js";
import "./charts.js";
import "./job.js";
import "./live.js";
import "./nodes.js";

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input:not([type=checkbox]), select")) {
    event.preventDefault();
    document.getElementById("find").focus();
  }
});

// An address to paste to a colleague holds only the filters that were given.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
}, true);
