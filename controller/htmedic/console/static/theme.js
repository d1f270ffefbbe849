// Not a module, so that it runs before the first paint. The system's choice holds until a person makes another.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const changed = () => document.dispatchEvent(new Event("themed"));
  try {
    root.dataset.theme = localStorage.getItem("htmedic-theme") ?? "";
  } catch {} // storage may be turned off
  system.addEventListener("change", changed);
  document.addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    const usual = system.matches ? "dark" : "light";
    const wanted = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
    root.dataset.theme = wanted === usual ? "" : wanted;
    changed();
    localStorage.setItem("htmedic-theme", root.dataset.theme);
  });
}
