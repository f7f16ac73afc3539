"use client";
import { useEffect, useInsertionEffect, useMemo, useRef, useSyncExternalStore } from "react";
import type { AgentClient } from "./client.js";
import { Thread, type ThreadState } from "./thread.js";
import { type ThreadFilter, ThreadList, type ThreadListState } from "./thread-list.js";
import type { RunSettings } from "./types.js";

export interface ThreadOptions extends RunSettings {
  /** Make it once, outside any component. */
  client: AgentClient;
  threadId: string;
}

/** A thread's actions, together with its state as of this render. */
export type ThreadView = Pick<Thread, keyof Thread> & ThreadState;
export type ThreadListView = Pick<ThreadList, keyof ThreadList> & ThreadListState;

interface Openable<State> {
  open(): () => void;
  subscribe(listener: () => void): () => void;
  getSnapshot(): State;
}

function useOpened<State, Source extends Openable<State>>(source: Source & Openable<State>): Source & State {
  useEffect(() => source.open(), [source]);
  const state = useSyncExternalStore(source.subscribe, source.getSnapshot, source.getSnapshot);
  return useMemo(() => ({ ...source, ...state }), [source, state]);
}

/** Gives a ref to the value of the latest render, for callbacks that outlive one. */
export function useLatest<T>(value: T): { readonly current: T } {
  const latest = useRef(value);
  useInsertionEffect(() => {
    latest.current = value;
  });
  return latest;
}

/** Follows a thread. `kitSettings` adds what a kit keeps for itself, such as its tools. */
export function useThread(options: ThreadOptions, kitSettings?: () => RunSettings): ThreadView {
  const { client, threadId } = options;
  const settings = useLatest((): RunSettings => {
    const kit = kitSettings?.() ?? {};
    return {
      ...options,
      tools: [...(options.tools ?? []), ...(kit.tools ?? [])],
      context: [...(options.context ?? []), ...(kit.context ?? [])],
      props: { ...kit.props, ...options.props },
    };
  });
  return useOpened(useMemo(() => new Thread(client, threadId, () => settings.current()), [client, threadId, settings]));
}

export function useThreadList(client: AgentClient, { agent, archived }: ThreadFilter = {}): ThreadListView {
  return useOpened(useMemo(() => new ThreadList(client, { agent, archived }), [client, agent, archived]));
}
