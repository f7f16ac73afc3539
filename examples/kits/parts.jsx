// What the three pages share: the client, the thread in the address, one frontend tool, and some components.
import { AgentClient, callsOf, textOf } from "agent-events-client";
import { useThreadList } from "agent-events-client/react";
import { useEffect, useState } from "react";

export const client = new AgentClient({ url: "/agent" });
export const PLACEHOLDER = "Try: paint it green, or send the report";

export function useThreadId() {
  const [id, setId] = useState(() => new URL(location).searchParams.get("thread") || crypto.randomUUID());
  useEffect(() => history.replaceState(null, "", `?thread=${encodeURIComponent(id)}`), [id]);
  return [id, setId];
}

export const accentTool = {
  name: "set_accent",
  description: "Sets the accent colour of the page.",
  parameters: { type: "object", properties: { colour: { type: "string" } }, required: ["colour"] },
  execute: ({ colour }) => (CSS.supports("color", colour) ? `The accent is now ${colour}.` : `"${colour}" is no colour.`),
};

/** The colour is read from the thread's calls, so it is the same after a reload and in every tab. */
export function useAccent({ messages }) {
  const isPainted = ({ name, args, result }) => name === accentTool.name && result && CSS.supports("color", args?.colour);
  const colour = callsOf(messages).findLast(isPainted)?.args.colour ?? "";
  useEffect(() => document.documentElement.style.setProperty("--accent", colour), [colour]);
}

export function Call({ name, input, output }) {
  const result = output === undefined ? "" : `\n→ ${typeof output === "string" ? output : JSON.stringify(output)}`;
  return <code className="call">{`${name}(${JSON.stringify(input) ?? ""})${result}`}</code>;
}

/** What waits on a thread: its questions and its queued messages. And what went wrong. */
export function Open({ thread }) {
  const calls = callsOf(thread.messages);
  return (
    <div className="open">
      {thread.questions.map(({ id, message, toolCallId }) => (
        <div key={id} className="approval">
          <span>
            {message ?? "Allow this?"} <code>{JSON.stringify(calls.find((call) => call.id === toolCallId)?.args)}</code>
          </span>
          <button onClick={() => thread.answer(id, { approved: true })}>Approve</button>
          <button onClick={() => thread.answer(id, { approved: false })}>Deny</button>
        </div>
      ))}
      {thread.waiting.map((message) => (
        <div key={message.id} className="waiting">
          <span>Waiting: {textOf(message.content)}</span>
          <button onClick={() => thread.withdraw(message)}>Withdraw</button>
        </div>
      ))}
      {/* A run's failure is shown on its answer. */}
      <p role="status">{thread.error?.kind !== "run" && thread.error?.message}</p>
    </div>
  );
}

/** The frame of the thread list, which folds away on a phone. */
export function Sidebar({ list, children }) {
  return (
    <details className="sidebar" open={innerWidth > 700}>
      <summary>Threads</summary>
      <nav>
        <input type="search" aria-label="Search" placeholder="Search" value={list.query} onChange={(event) => list.search(event.target.value)} />
        {children}
        {list.hasMore && <button onClick={list.loadMore}>More</button>}
        <small role="alert">{list.error?.message}</small>
      </nav>
    </details>
  );
}

export function Threads({ current, onChoose }) {
  const list = useThreadList(client);
  const openNew = () => onChoose(crypto.randomUUID());
  return (
    <Sidebar list={list}>
      <button onClick={openNew}>New thread</button>
      {list.threads.map(({ threadId: id, title }) => (
        <div key={id} className="thread" data-active={id === current || undefined}>
          <button onClick={() => onChoose(id)}>{title ?? "Untitled"}</button>
          <button aria-label="Delete" onClick={async () => (await list.remove(id)) && id === current && openNew()}>
            ×
          </button>
        </div>
      ))}
    </Sidebar>
  );
}
