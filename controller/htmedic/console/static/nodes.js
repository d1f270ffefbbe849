// Avoiding and clearing a node. The controller is asked first what that would do.
import { api } from "./common.js";
import { openDialog, paragraph, problem } from "./dialog.js";
import { refresh } from "./live.js";

const REASON = { name: "reason", label: "Reason", wide: true, maxLength: 300, placeholder: "For the journal and the jobs' owners" };
const ACTIONS = {
  avoid: { verb: "Avoid", done: "is avoided", fields: [REASON, { name: "for_s", label: "For", value: "1d", required: true }] },
  clear: { verb: "Clear", done: "is cleared", fields: [REASON] },
};
const TYPING_MS = 400;

const told = (answer) => [...answer.summary.map((text) => paragraph(text)), ...answer.warnings.map((text) => paragraph(text, "banner"))];

function offer(action, node) {
  const { verb, done, fields } = ACTIONS[action];
  const conversation = openDialog(fields);
  const ask = (dryRun) => api(`nodes/${encodeURIComponent(node)}/${action}`, { ...conversation.values(), dry_run: dryRun });
  const title = `${verb} ${node}?`;
  const button = { label: `${verb} this node`, run: carryOut };
  let turn = 0; // an answer to an earlier question is dropped
  let typing;

  async function preview() {
    const mine = ++turn;
    const [body, offered] = await ask(true).then(
      (answer) => [told(answer), button],
      (error) => [problem(error), { ...button, label: "Try again", run: preview }],
    );
    if (mine === turn) conversation.show(title, body, offered);
  }

  async function carryOut() {
    turn++;
    clearTimeout(typing);
    conversation.underWay("A schedd is slow to answer.");
    try {
      conversation.show(`${node} ${done}`, told(await ask(false)));
    } catch (error) {
      conversation.show(error.refused ? "Nothing was done" : "It is not known whether that was done", problem(error), button);
    }
    refresh();
  }

  conversation.onInput(({ target }) => {
    if (target.name === "reason") return;
    clearTimeout(typing);
    typing = setTimeout(preview, TYPING_MS);
  });
  conversation.show(title, [paragraph("Asking the schedds what this would do…", "muted")], { ...button, disabled: true, run() {} });
  preview();
}

document.addEventListener("click", ({ target }) => target.dataset.nodeAction && offer(target.dataset.nodeAction, target.dataset.node));
