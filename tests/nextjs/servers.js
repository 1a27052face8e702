// Starts and stops the programs of a test.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const here = fileURLToPath(new URL('.', import.meta.url))
export const scratch = mkdtempSync(join(tmpdir(), 'forestall-nextjs-'))
export const env = { PATH: process.env.PATH, HOME: scratch, NEXT_TELEMETRY_DISABLED: '1' }
export const NEXT = 'node_modules/next/dist/bin/next'
const children = []

/** Starts a server, and waits for it to print its URL. */
export function start (command, line, ready) {
  const child = spawn(command, line.split(' '), { cwd: here, env })
  children.push(child)
  return new Promise((resolve, reject) => {
    let said = ''
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', text => {
        said += text
        if (ready.test(said)) resolve(ready.exec(said)[1])
      })
    }
    child.on('exit', () => reject(new Error(`${command} ended early:\n${said}`)))
  })
}

export function startNext () {
  return start(process.execPath, `${NEXT} start --hostname 127.0.0.1 --port 0`, /Local: +(http:\S+)[^]*Ready/)
}

export async function stopAll () {
  const running = children.filter(child => child.kill('SIGKILL'))
  await Promise.all(running.map(child => once(child, 'exit')))
  rmSync(scratch, { recursive: true })
}
