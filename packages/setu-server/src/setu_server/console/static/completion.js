// Completion of keys and choices in a pipeline document, from its JSON Schema.
import { EditorState, EditorView, StateEffect } from "nicegui-codemirror";

const KEY = /^(\s*)(-\s+)?(?:([^\s:#{][^:#]*):(?:\s+|$))?(.*)$/;
const ITEM = Symbol("an item of a list");

// The keys that lead to the cursor, and the `kind` given beside it.
function placeOf(doc, position) {
  const line = doc.lineAt(position);
  const [, indent, dash, key, rest] = KEY.exec(line.text.slice(0, position - line.from));
  const path = [...(dash ? [ITEM] : []), ...(key ? [key] : [])];
  const open = [];
  let member = null;
  for (const [mark, name] of rest.matchAll(/[{}[\],]|([\w.*-]+):\s/g)) {
    if (mark === "{" || mark === "[") open.push([...(member ? [member] : []), ...(mark === "[" ? [ITEM] : [])]);
    if (mark === "}" || mark === "]") open.pop();
    member = name ?? null;
  }
  let block = line.text;
  let depth = indent.length + (dash ? 0.5 : 0);
  for (let number = line.number - 1; number > 0 && depth > 0; number--) {
    const { text } = doc.line(number);
    const [, outer, outerDash, outerKey] = KEY.exec(text);
    block += `\n${text}`;
    if (outerKey && outer.length + (outerDash ?? "").length < depth) {
      path.unshift(outerKey);
      depth = outer.length + (outerDash ?? "").length;
    }
    if (outerDash && outer.length + 0.5 < depth) {
      path.unshift(ITEM);
      depth = outer.length + 0.5;
    }
  }
  return {
    path: [...path, ...open.flat(), ...(member ? [member] : [])],
    isValue: open.length ? Boolean(member) : Boolean(key),
    kind: /\bkind:\s*([\w-]+)/.exec(block)?.[1],
  };
}

// A schema, with every definition and alternative that it points to.
function formsOf(form, root, kind) {
  if (typeof form !== "object" || !form) return [];
  const chosen = (form.allOf ?? []).filter((each) => each.if?.properties.kind.const === kind);
  const inner = [
    root.$defs[form.$ref?.split("/").pop()],
    ...(form.anyOf ?? form.oneOf ?? []),
    ...chosen.map((each) => each.then),
  ];
  return [form, ...inner.flatMap((each) => formsOf(each, root, kind))];
}

function complete(root, context) {
  const word = context.matchBefore(/[\w-]*/);
  if (!word.text && !context.explicit) return null;
  const { path, isValue, kind } = placeOf(context.state.doc, context.pos);
  let forms = [root];
  for (const key of path) {
    const members = forms.map((f) => (key === ITEM ? f.items : (f.properties?.[key] ?? f.additionalProperties)));
    forms = members.flatMap((each) => formsOf(each, root, kind));
  }
  const about = (form) => formsOf(form, root).find((each) => each.description)?.description;
  const options = forms.flatMap((form) =>
    isValue
      ? (form.enum ?? (form.type === "boolean" ? [true, false] : [])).map((each) => ({ label: `${each}` }))
      : Object.entries(form.properties ?? {}).map(([label, each]) => ({ label, apply: `${label}: `, info: about(each) })),
  );
  return { from: word.from, options: [...new Map(options.map((each) => [each.label, each])).values()] };
}

export async function attach(id) {
  while (!getElement(id)) await new Promise(requestAnimationFrame); // its code loads on first use
  const editor = await getElement(id).editorPromise;
  const extend = (extension) => editor.dispatch({ effects: StateEffect.appendConfig.of(extension) });
  const keep = ({ docChanged, state }) => docChanged && drafts.keep({ text: state.doc.toString() });
  extend(EditorView.updateListener.of(keep));
  const root = await (await fetch("/api/schema")).json();
  const data = [{ autocomplete: (context) => complete(root, context) }];
  extend(EditorState.languageData.of(() => data));
  editor.contentDOM.setAttribute("aria-label", "Pipeline document");
  const theme = () => getElement(id)?.setTheme(Quasar.Dark.isActive ? "githubDark" : "githubLight");
  new MutationObserver(theme).observe(document.body, { attributeFilter: ["class"] });
}
