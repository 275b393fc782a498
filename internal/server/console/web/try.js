import { link, request } from "./api.js";
import { block, field, fill, h, heading, problem, select } from "./dom.js";
import { changes, connection, outcome, part, summary } from "./result.js";

/** @import {Session, Visit} from "./api.js" */

const languages = [["python", "Python"], ["javascript", "JavaScript"], ["typescript", "TypeScript"], ["bash", "Bash"]];

/** What was typed and what came of it, which outlast a visit to another view but not a sign-in. @type {WeakMap<Session, {code: string, language: string, template: string, result?: any}>} */
const drafts = new WeakMap();

/** @param {HTMLElement} root @param {Visit} visit */
export async function tryCode(root, { session, signal }) {
  const draft = drafts.get(session) ?? { code: "", language: "python", template: "default" };
  drafts.set(session, draft);
  fill(root, h("div.title", {}, heading("Try code")));
  /** @type {{templates: any[]}} */
  const { templates } = await request("v1/templates", { signal });
  if (templates.length === 0) throw new Error("you may use no template; ask the server's operator for one");

  const code = h("textarea.mono", { id: "code", rows: 10, required: true, placeholder: "print(2 + 2)", spellcheck: "false", autocapitalize: "off", "aria-label": "Code" });
  code.value = draft.code;
  const [template, language] = [select("template", templates.map((t) => [t.name]), draft.template), select("language", languages, draft.language)];
  const [about, said, output] = [h("span.muted"), h("span.muted", { role: "status" }), h("div")];
  const run = h("button.primary", { id: "run" }, "Run");
  const stop = h("button.danger", { id: "stop", type: "button", hidden: true, click: () => running?.abort() }, "Stop");
  /** @type {AbortController | undefined} */
  let running;

  function input() {
    Object.assign(draft, { code: code.value, language: language.value, template: template.value });
    const { limits, allow_hosts: hosts } = templates[template.selectedIndex];
    fill(about, `A fresh sandbox with ${limits.memory} of memory, ${limits.timeout} to run, and `, hosts.length > 0 ? "access to " + hosts.join(", ") : "no network", ".");
  }
  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (running) return;
    running = new AbortController();
    [run.ariaDisabled, stop.hidden, draft.result] = ["true", false, undefined];
    fill(output);
    fill(said, "Running…");
    try {
      const body = { code: code.value, language: language.value, template: template.value };
      draft.result = await request("v1/run", { method: "POST", body, signal: AbortSignal.any([signal, running.signal]) });
      fill(output, card(draft.result));
      fill(said, `Ended with exit ${draft.result.exit_code}.`);
    } catch (error) {
      fill(said, running.signal.aborted && "Stopped.");
      fill(output, !running.signal.aborted && problem(error));
    }
    if (document.activeElement === stop) code.focus();
    [run.ariaDisabled, stop.hidden, running] = [null, true, undefined];
  }
  const keydown = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const form = h("form.panel.padded.stack.loose", { submit, input, keydown },
    h("div.filters", {}, field("Template", template), field("Language", language), about),
    code,
    h("div.buttons", {}, run, stop, h("kbd", {}, "Ctrl+Enter"), said));
  root.append(h("div.stack.loose", {}, form, output));
  input();
  fill(output, draft.result && card(draft.result));
  code.focus();
}

/** @param {any} result */
function card(result) {
  return h("section.panel.card", { "aria-label": "Result" },
    h("header", {}, h("strong", {}, "Result"), h("a", { href: link("sandbox", { sandbox: result.sandbox_id }) }, "Timeline"), h("span.line.end", {}, summary(result))),
    h("div.parts", {},
      result.stdout && part("stdout", block("text", result.stdout)),
      result.stderr && part("stderr", block("stderr", result.stderr)),
      result.network.length > 0 && part("network", result.network.map(connection)),
      result.file_summary && part("files", changes(result)),
      outcome(result),
      result.truncated.length > 0 && part("cut", h("span.muted", {}, result.truncated.join(", ")))));
}
