// A built Next.js application behind `forestall serve --origin`, with no other setting.
import assert from 'node:assert/strict'
import { resolve } from 'node:path'
import { after, before, test } from 'node:test'

import { start, startNext, stopAll } from './servers.js'

let edge
let sessions = 0

async function get (path, headers = {}) {
  const response = await fetch(edge + path, { headers, redirect: 'manual' })
  const isHit = response.headers.get('cache-status').includes('; hit')
  return { status: response.status, isHit, text: await response.text() }
}

function asNewMember (path, headers = {}) {
  return get(path, { ...headers, cookie: `session=member${++sessions}` })
}

before(async () => {
  const origin = await startNext()
  const serve = `serve --origin ${origin} --listen 127.0.0.1:0 --admin off --access-log off`
  edge = await start(resolve(process.env.FORESTALL), serve, / on (http:\S+)\n/)
})

after(stopAll)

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
