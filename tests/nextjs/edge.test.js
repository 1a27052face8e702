// A built Next.js application behind `forestall serve --origin`, with no other setting.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { after, before, test } from 'node:test'
import { fileURLToPath } from 'node:url'

const here = fileURLToPath(new URL('.', import.meta.url))
const scratch = mkdtempSync(join(tmpdir(), 'forestall-nextjs-'))
const children = []
let edge
let sessions = 0

/** Starts a server, and waits for it to print its URL. */
function start (command, line, ready) {
  const env = { PATH: process.env.PATH, HOME: scratch, NEXT_TELEMETRY_DISABLED: '1' }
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

async function get (path, headers = {}) {
  const response = await fetch(edge + path, { headers, redirect: 'manual' })
  const isHit = response.headers.get('cache-status').includes('; hit')
  return { status: response.status, isHit, text: await response.text() }
}

function asNewMember (path, headers = {}) {
  return get(path, { ...headers, cookie: `session=member${++sessions}` })
}

before(async () => {
  const next = 'node_modules/next/dist/bin/next start --hostname 127.0.0.1 --port 0'
  const origin = await start(process.execPath, next, /Local: +(http:\S+)[^]*Ready/)
  const serve = `serve --origin ${origin} --listen 127.0.0.1:0 --admin off --access-log off`
  edge = await start(resolve(process.env.FORESTALL), serve, / on (http:\S+)\n/)
})

after(async () => {
  const running = children.filter(child => child.kill('SIGKILL'))
  await Promise.all(running.map(child => once(child, 'exit')))
  rmSync(scratch, { recursive: true })
})

test('no member\'s page reaches a stranger, and no member is sent to the login', async () => {
  // The router asks for the same URLs with RSC, and gets another format.
  for (const headers of [{}, { rsc: '1' }]) {
    for (let round = 0; round < 50; round++) {
      const [member, stranger, counted] = await Promise.all([
        asNewMember('/members', headers),
        get('/members', headers),
        get('/members', { ...headers, cookie: '_ga=GA1.1.1' })
      ])
      assert.match(member.text, /For members only/)
      assert.deepEqual([stranger.status, counted.status], [307, 307])

      assert.match((await asNewMember('/account', headers)).text, new RegExp(`account of member${sessions}\\b`))
      assert.equal((await get('/account', headers)).status, 307)
    }
  }
})

test('with a new session on every request, over 95% of static assets are hits', async context => {
  const page = await asNewMember('/members')
  const assets = new Set(page.text.match(/\/_next\/static\/[\w./-]+\.(?:js|css)/g))
  assert.ok(assets.size >= 5)
  const answers = []

  for (let visit = 0; visit < 100; visit++) {
    answers.push(...await Promise.all([...assets].map(path => asNewMember(path))))
  }

  const hits = answers.filter(answer => answer.isHit).length
  context.diagnostic(`${hits} hits in ${answers.length} requests for ${assets.size} assets`)
  assert.ok(answers.every(answer => answer.status === 200))
  assert.ok(hits > 0.95 * answers.length)
})
