// api.js - ask traind-web, again and again while a view is open.

const PAUSE_MS = 2000;

export async function request(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`).catch(() => {
    throw new Error("the head is out of reach; what is shown may be old");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response;
}

export const get = async (path, query) => (await request(path, query)).json();

// Run `refresh` until `signal` aborts: at once if it gives true, less often if it is slow, and not
// while the tab is hidden. Gives a function that cuts the pause short.
export function repeat(signal, refresh, onTrouble) {
  let hurried = false;
  let wake = () => {};
  const hurry = () => {
    hurried = true;
    wake();
  };
  document.addEventListener("visibilitychange", hurry, { signal });
  queueMicrotask(async () => {
    while (!signal.aborted) {
      const began = performance.now();
      let trouble = "";
      hurried = false;
      try {
        if (await refresh()) hurried = true;
      } catch (error) {
        trouble = error.message;
      }
      if (!signal.aborted) onTrouble(trouble);
      if (hurried) continue;
      await new Promise((resolve) => {
        wake = resolve;
        if (!document.hidden) setTimeout(resolve, PAUSE_MS + 3 * (performance.now() - began));
      });
    }
  });
  return hurry;
}
