import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { appendFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { TestContext } from 'node:test'

import { IdReader, type IdReaderOptions } from '../../src/index.js'
import { FORESTALL, newFolder, PATIENCE_MS, until } from './index.js'

export const TOKEN = 'a-token-for-writers-in-tests'
export const READ_TOKEN = 'a-token-for-readers-in-tests'

export interface Publisher {
  url: string
  /** Adds an id to the source, and announces nothing. */
  insert: (id: number) => void
  stop: () => Promise<void>
}

interface Settings {
  ids?: string[]
  key?: string
  /** The default outlasts any test, so that no claim lapses on a slow machine. */
  lease?: string
  flags?: string[]
  hasReadToken?: boolean
}

/** Runs `forestall ids publish` on a free port until the test ends. By default it has the ids 1, 2 and 3. */
export async function publish (t: TestContext, settings: Settings = {}): Promise<Publisher> {
  const { ids = ['1', '2', '3'], key = 'int', lease = '10m', flags = [], hasReadToken = false } = settings
  const cwd = newFolder()
  writeFileSync(join(cwd, 'ids.txt'), ids.map(id => `${id}\n`).join(''))
  const args = ['ids', 'publish', 'products', '--source', 'ids.txt', '--key', key, '--listen', '127.0.0.1:0', '--state-dir', 'state']
  const env = { HOME: cwd, FORESTALL_TOKEN: TOKEN, ...hasReadToken && { FORESTALL_READ_TOKEN: READ_TOKEN } }
  const child = spawn(FORESTALL, [...args, '--rate', '1e-9', '--lease', lease, ...flags], { cwd, env })
  const exited = once(child, 'close')
  const stop = async () => {
    child.kill('SIGKILL')
    await exited
  }
  t.after(stop)
  let log = ''
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (piece: Buffer) => { log += piece.toString() })
  const address = () => /127\.0\.0\.1:[1-9]\d*(?=\D)/.exec(log)?.[0]
  await until('the publisher listens', () => address() ?? child.exitCode !== null)
  assert.ok(address(), log)
  const insert = (id: number) => appendFileSync(join(cwd, 'ids.txt'), `${id}\n`)
  return { url: `http://${address()}/sets/products`, insert, stop }
}

/** A reader that has a claim, and closes when the test ends. */
export async function follow (t: TestContext, url: string, options?: IdReaderOptions): Promise<IdReader> {
  const reader = new IdReader(url, options)
  t.after(() => reader.close())
  assert.ok(await reader.waitForClaim(PATIENCE_MS), reader.status().trouble)
  return reader
}
