// A run belongs to the server and its id is in the address, so it goes on whatever becomes of the page.

import { Refusal, link, request } from "./api.js";
import { block, field, fill, h, heading, problem, select, words } from "./dom.js";
import { storedKey } from "./key.js";
import { change, changes, connection, outcome, part, picture, pictureType, summary } from "./result.js";

/** @import {Session, Visit} from "./api.js" */
/** What was last typed in this tab, and its last run. @typedef {{tenant: string, code: string, language?: string, template?: string, run?: string}} Draft */

const languages = [["python", "Python"], ["javascript", "JavaScript"], ["typescript", "TypeScript"], ["bash", "Bash"]];
const draftName = "sable-draft";

export const forgetDraft = () => sessionStorage.removeItem(draftName);

/** @param {Session} session @returns {Draft} */
function storedDraft({ tenant }) {
  const draft = JSON.parse(sessionStorage.getItem(draftName) ?? "{}");
  return draft.tenant === tenant ? draft : { tenant, code: "" };
}

/** @param {HTMLElement} root @param {Visit} visit */
export async function tryCode(root, { query, session, signal }) {
  fill(root, h("div.title", {}, heading("Try code")));
  /** @type {{templates: any[]}} */
  const { templates } = await request("v1/templates", { signal });
  if (templates.length === 0) throw new Error("you may use no template; ask the server's operator for one");
  let draft = storedDraft(session);
  if (query.run && query.run !== draft.run) { // a run of another tab's, or an earlier one
    const other = await request("console/try", { query: { run: query.run }, signal }).catch(() => ({})); // follow says why
    draft = { ...draft, code: other.code ?? draft.code, language: other.language, template: other.template, run: query.run };
  }

  const code = h("textarea.mono", { id: "code", rows: 10, required: true, placeholder: "print(2 + 2)", spellcheck: "false", autocapitalize: "off", "aria-label": "Code" });
  code.value = draft.code;
  const among = (/** @type {string[][]} */ options, /** @type {unknown[]} */ ...wishes) => /** @type {string} */ (wishes.find((wish) => options.some(([name]) => name === wish)) ?? options[0][0]);
  const names = templates.map((t) => [t.name]);
  const template = select("template", names, among(names, query.template, draft.template, "default"));
  const language = select("language", languages, among(languages, query.language, draft.language));
  const [about, said, output] = [h("span.muted"), h("span.muted", { role: "status" }), h("div.stack.loose")];
  const run = h("button.primary", { id: "run" }, "Run");
  const stop = h("button.danger", { id: "stop", type: "button", hidden: true, click: () =>
    request("console/try", { method: "DELETE", query: { run: draft.run } }).catch((error) => fill(output, problem(error))) }, "Stop");
  let running = false;

  function keep() {
    try {
      sessionStorage.setItem(draftName, JSON.stringify(draft));
    } catch {
      fill(said, "This code is too long for the browser to keep over a reload.");
    }
  }
  function showSettings() {
    Object.assign(draft, { code: code.value, language: language.value, template: template.value });
    const { limits, allow_hosts: hosts } = templates[template.selectedIndex];
    fill(about, `A fresh sandbox with ${limits.memory} of memory, ${limits.timeout === "unlimited" ? "no time limit" : limits.timeout + " to run"}, and `, hosts.length > 0 ? "access to " + hosts.join(", ") : "no network", ".");
    const address = link("try", { template: draft.template, language: draft.language, run: draft.run });
    if (address !== location.hash) history.replaceState(history.state, "", address);
  }
  /** @param {boolean} now */
  function setRunning(now) {
    if (!now && document.activeElement === stop) code.focus();
    [running, run.ariaDisabled, stop.hidden] = [now, now ? "true" : null, !now];
  }
  /** Waits for the end of the draft's run, and shows it. */
  async function follow() {
    setRunning(true);
    for (let wait = ""; !signal.aborted; wait = "yes") {
      try {
        const { end } = await request("console/try", { query: { run: draft.run, wait }, signal });
        fill(output, end?.error && problem(end.error), end?.result && card(end.result, session.recording));
        fill(said, !end ? "Running… It goes on if you leave this page." : end.stopped ? "Stopped." : end.result && `Ended with exit ${end.result.exit_code}.`);
        if (end) break;
      } catch (error) {
        if (signal.aborted) return;
        fill(said);
        fill(output, problem(error));
        if (error instanceof Refusal && error.status === 404) break;
        await new Promise((resolve) => setTimeout(resolve, 2000)); // the run may be going on
      }
    }
    setRunning(false);
  }
  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (running) return;
    [running, run.ariaDisabled] = [true, "true"];
    fill(output);
    fill(said, "Starting…");
    try {
      // With no signal, so that the run's id is kept even if the view has been left by then.
      draft.run = (await request("console/try", { method: "POST", body: { code: code.value, language: language.value, template: template.value } })).run;
    } catch (error) {
      fill(said);
      fill(output, problem(error));
      return setRunning(false);
    }
    if (storedKey()) keep();
    if (signal.aborted) return;
    showSettings();
    await follow();
  }
  const input = () => {
    showSettings();
    keep();
  };
  const keydown = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const form = h("form.panel.padded.stack.loose", { submit, input, keydown },
    h("div.filters", {}, field("Template", template), field("Language", language), about),
    code,
    h("div.buttons", {}, run, stop, h("kbd", {}, "Ctrl+Enter"), said));
  root.append(h("div.stack.loose", {}, form, output));
  showSettings();
  code.focus();
  if (draft.run) follow();
}

/** @param {any} file */
function saved(file) {
  const type = file.content_base64 && pictureType(file.path);
  return [h("div.line.wrap", {}, change(file)), type && picture({ type, data_base64: file.content_base64 }, file.path)];
}

/** @param {any} result @param {boolean} recorded */
function card(result, recorded) {
  return h("section.panel.card", { "aria-label": "Result" },
    h("header", {}, h("strong", {}, "Result"),
      recorded ? h("a", { href: link("sandbox", { sandbox: result.sandbox_id }) }, "Timeline") : h("span.muted", {}, words("No timeline: the server runs with `--no-audit`")),
      h("span.line.end", {}, summary(result))),
    h("div.parts", {},
      result.stdout && part("stdout", block("text", result.stdout)),
      result.stderr && part("stderr", block("stderr", result.stderr)),
      result.network.length > 0 && part("network", result.network.map(connection)),
      result.file_summary && part("files", changes(result, saved)),
      outcome(result),
      result.truncated.length > 0 && part("cut", h("span.muted", {}, result.truncated.join(", ")))));
}
