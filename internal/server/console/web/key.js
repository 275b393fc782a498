// The key is kept in the tab's session storage, and never in a cookie: cookies ignore ports, so one would
// also go to every other server on this host. A new tab asks the open ones, which only this origin can do.

/** A reverse proxy may put the consoles of several servers beneath one origin. None is to be sent another's key. */
const keyName = "sable-key " + location.pathname;
/** How long a new tab waits for the others before it asks the user, in milliseconds. */
const patience = 150;

const tabs = new BroadcastChannel(keyName);
/** When this tab was last used. Tabs may have different keys, and a new one was opened from the latest. */
let used = 0;
/** @type {(offer: {key: string, used: number}) => void} */
let offered = () => {};

export const storedKey = () => sessionStorage.getItem(keyName) ?? "";

/** @param {string} key "" to forget it */
export const storeKey = (key) => (key ? sessionStorage.setItem(keyName, key) : sessionStorage.removeItem(keyName));

/** Returns another tab's key, or "" if none has answered in time. late is called if one answers after that. @param {(key: string) => void} late */
export async function borrowKey(late) {
  let best = { key: "", used: -1 };
  offered = (offer) => { if (offer.used > best.used) best = offer; };
  tabs.postMessage({ wanted: true });
  await new Promise((resolve) => setTimeout(resolve, patience));
  offered = ({ key }) => {
    offered = () => {};
    if (!best.key && !storedKey()) late(key);
  };
  return best.key;
}

/** Signs out the other tabs that have this one's key. */
export function withdrawKey() {
  offered = () => {};
  tabs.postMessage({ withdrawn: storedKey() });
}

tabs.onmessage = ({ data }) => {
  const key = storedKey();
  if (data.offer) offered(data.offer);
  else if (key && data.wanted) tabs.postMessage({ offer: { key, used } });
  else if (key && data.withdrawn === key) dispatchEvent(new CustomEvent("refused", { detail: "you signed out in another tab" }));
};
for (const name of ["pointerdown", "keydown"]) addEventListener(name, () => (used = Date.now()), { capture: true });
