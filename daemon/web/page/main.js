// main.js - open the view that the address names: #job/ID, #sweep/ID, or else the overview.
//
// A view is a function that fills `root`, and keeps it current until `signal` aborts.

import { get, repeat } from "./api.js";
import { el, fill, printable, withCode } from "./dom.js";
import { jobView } from "./job.js";
import { overview } from "./overview.js";
import { sweepView } from "./sweep.js";

const VIEWS = new Map([["job", jobView], ["sweep", sweepView]]);
let open;

function showPool(pool) {
  const viewer = pool.user
    ? `${pool.user}${pool.admin ? " (admin)" : ""}`
    : "not logged in: `trainctl dashboard` prints a link";
  document.title = printable(pool.name);
  fill(document.getElementById("pool"), pool.name);
  fill(document.getElementById("viewer"), withCode(`${viewer} · traind ${pool.version}`));
  if (pool.trouble) throw new Error(pool.trouble);
}

function route() {
  open?.abort();
  open = new AbortController();
  const { signal } = open;
  const [name, ...numbers] = location.hash.slice(1).split("/");
  const banner = document.getElementById("trouble");
  const troubles = new Map();
  const root = el("div.view");

  const keep = (refresh) =>
    repeat(signal, refresh, (trouble) => {
      troubles.set(refresh, trouble);
      const words = [...troubles.values()].find(Boolean);
      banner.hidden = !words;
      fill(banner, withCode(words));
    });

  banner.hidden = true;
  document.querySelector("main").replaceChildren(root);
  scrollTo(0, 0);
  if (VIEWS.has(name)) {
    VIEWS.get(name)({ root, signal, keep }, ...numbers);
    keep(async () => showPool(await get("pool")));
  } else {
    overview({ root, keep }, showPool);
  }
}

addEventListener("hashchange", route);
route();
