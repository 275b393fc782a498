import { storedKey } from "./key.js";

/** @typedef {Record<string, string | number | undefined | null>} Query */
/** @typedef {{tenant: string, admin: boolean, log_only: boolean, recording: boolean}} Session */
/** What a view is given. signal ends with it. @typedef {{query: Record<string, string>, session: Session, signal: AbortSignal}} Visit */

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {Query} query */
function search(query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length > 0 ? "?" + new URLSearchParams(given) : "";
}

/** The address of a view. @param {string} view @param {Query} query */
export const link = (view, query = {}) => "#/" + view + search(query);

/**
 * @param {string} path
 * @param {{query?: Query, method?: string, body?: unknown, signal?: AbortSignal, key?: string}} options
 * @returns {Promise<any>}
 */
export async function request(path, { query = {}, method, body, signal, key } = {}) {
  let response;
  try {
    response = await fetch(path + search(query), {
      method, signal, credentials: "same-origin", redirect: "error", body: JSON.stringify(body),
      headers: { Authorization: "Bearer " + (key ?? storedKey()) },
    });
  } catch (error) {
    throw signal?.aborted ? error : new Refusal(0, "the server does not answer; check that it is still running");
  }
  if (response.status === 204) return null;
  const answer = await response.json().catch(() => undefined);
  signal?.throwIfAborted();
  if (response.ok && answer !== undefined) return answer;
  const refusal = new Refusal(response.status, answer?.detail ?? `an answer with status ${response.status} was cut short or is not Sable's; check that the server is running, and any proxy before it`);
  if (response.status === 401 && key === undefined && !signal?.aborted) dispatchEvent(new CustomEvent("refused", { detail: refusal }));
  throw refusal;
}

/** Calls step, which must not throw, after each pause while the page is in sight. @param {AbortSignal} signal @param {() => number} pause @param {() => unknown} step */
export async function poll(signal, pause, step) {
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, pause()));
    if (!signal.aborted && !document.hidden) await step();
  }
}
