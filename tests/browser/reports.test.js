// Opens each command's page in Chromium, offline, and checks it against the same run's JSON.
//
//     FORESTALL=target/debug/forestall node --test tests/browser/reports.test.js
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { after, before, describe, test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { promisify } from 'node:util'

import { launch } from './chromium.js'
import { assertShows } from './report-figures.js'
import { HOSTILE, log } from './report-log.js'

const forestall = resolve(process.env.FORESTALL ?? 'target/debug/forestall')
const folder = mkdtempSync(join(tmpdir(), 'forestall-reports-'))

/** Each command's flags, and figures that its page must have. */
const COMMANDS = {
  analyze: [[], ['/requests', '/gets', '/unique', '/one_hit', '/not_found', '/lines', '/malformed']],
  simulate: [['--disk', '5%,20%'], ['/runs/0/hit_ratio', '/runs/0/disk_bytes_written']],
  replay: [['--compare', 'probation,always', '--disk', '4MiB', '--memory', '4MiB', '--rate', '1000'], ['/runs/0/hit_ratio', '/runs/1/hit_ratio']]
}

let browser

before(async () => {
  writeFileSync(join(folder, 'access.log'), log())
  browser = await launch()
})

after(async () => {
  await browser?.close()
  rmSync(folder, { recursive: true })
})

/** Runs a command and opens its page. `events` gathers whatever the page does beside showing. */
async function open (command, flags) {
  const file = join(folder, `${command}.html`)
  const args = [command, 'access.log', ...flags, '--json', '--html', file]
  const { stdout } = await promisify(execFile)(forestall, args, { cwd: folder, env: { ...process.env, TMPDIR: folder }, timeout: 120_000 })
  const page = await browser.newPage({ offline: true })
  const [url, events] = [pathToFileURL(file).href, []]
  page.on('request', request => request.url() !== url && events.push(request.url()))
  page.on('console', message => events.push(message.text()))
  page.on('dialog', dialog => events.push(dialog.message()) && dialog.dismiss())
  await page.goto(url)
  return { page, events, json: JSON.parse(stdout) }
}

/** Runs in the browser. */
function describeChart (figure) {
  const drawing = [...figure.querySelectorAll('.plot')].find(it => it.checkVisibility())
  const plot = drawing.querySelector('svg')
  const all = (selector, parent = plot) => [...parent.querySelectorAll(selector)]
  const box = element => element.getBoundingClientRect()
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom
  const isInside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom
  const texts = all('text')
  return {
    title: figure.querySelector('figcaption').textContent,
    labels: [...all('.label', drawing), ...all('.legend li', figure)].map(label => label.textContent),
    smallestText: Math.min(...texts.map(it => parseFloat(getComputedStyle(it).fontSize) * plot.getScreenCTM().a)),
    marks: all('.mark, .line').length,
    outside: all('text, .mark, .line').filter(it => !isInside(box(it), box(plot))).map(it => it.outerHTML),
    crowded: texts.filter(a => texts.some(b => a !== b && overlap(box(a), box(b)))).map(it => it.textContent)
  }
}

/** Runs in the browser. What reaches past the screen's edge or its own box, and cells that have lost their heading. */
function findUnreadable () {
  const all = selector => [...document.querySelectorAll(selector)].filter(it => it.checkVisibility())
  const isCut = it => it.getBoundingClientRect().right > innerWidth || (it instanceof HTMLElement && it.scrollWidth > it.clientWidth + 1)
  const hasHeading = cell => cell.closest('table').tHead.checkVisibility() || getComputedStyle(cell, '::before').content !== 'none'
  return [...all('body *').filter(isCut), ...all('td').filter(cell => !hasHeading(cell))].map(it => it.outerHTML.slice(0, 100))
}

for (const [command, [flags, required]] of Object.entries(COMMANDS)) {
  describe(command, () => {
    let page, events, json
    before(async () => ({ page, events, json } = await open(command, flags)))

    test('the conclusion is a sentence at the top', async () => {
      assert.match(await page.locator('h1').innerText(), /^.{40,}\.$/)
      assert.ok((await page.locator('h1').boundingBox()).y < 100)
    })

    test('every figure is the JSON\'s', async () => {
      const figures = await page.$$eval('[data-json]', all => all.map(it => [it.textContent, it.dataset.json]))
      for (const [text, pointer] of figures) assertShows(text, pointer, json)
      assert.deepEqual(required.filter(wanted => !figures.some(([, pointer]) => pointer === wanted)), [])
    })

    for (const width of [360, 390, 650, 810, 910, 1280]) {
      test(`at ${width} px every chart is drawn, labelled and legible, and nothing needs scrolling sideways`, async () => {
        await page.setViewportSize({ width, height: 720 })
        const figures = await page.locator('figure').all()
        assert.ok(figures.length >= 2)
        for (const figure of figures) {
          const { title, labels, marks, smallestText, outside, crowded } = await figure.evaluate(describeChart)
          assert.ok(title && marks > 0 && labels.length >= 3 && labels.every(Boolean), `${title}: ${labels}`)
          assert.ok(smallestText >= 10, `${title}: ${smallestText} px`)
          assert.deepEqual({ outside, crowded }, { outside: [], crowded: [] }, title)
        }
        assert.deepEqual(await page.evaluate(findUnreadable), [])
      })
    }

    test('it fetches nothing, runs nothing, and shows logged text as text', async () => {
      assert.equal(await page.locator('script, img').count(), 0)
      assert.ok((await page.locator('td').allTextContents()).includes(HOSTILE))
      assert.deepEqual(events, [])
    })

    if (command === 'analyze') {
      test('the bars are as tall as the JSON says, by their own axis', async () => {
        await page.setViewportSize({ width: 1280, height: 720 })
        const chart = page.locator('figure .plot.wide').first()
        const rules = await chart.locator('.grid').evaluateAll(all =>
          all.map(rule => [rule.getBBox().y, parseFloat(rule.nextElementSibling.textContent) / 100]))
        const [[base], [top, most]] = [rules[0], rules.at(-1)]
        const heights = await chart.locator('rect').evaluateAll(all => all.map(bar => bar.getBBox().height))
        const bands = json.frequency.filter(band => band.requests > 0)
        const shares = ['url_share', 'request_share', 'byte_share'].flatMap(key => bands.map(band => band[key]))
        assert.equal(heights.length, shares.length)
        heights.forEach((height, at) => assert.ok(Math.abs(height / (base - top) * most - shares[at]) < 0.001))
      })
    }
  })
}

test('a figure that is off by a digit is caught', () => {
  for (const [text, value] of [['1,234', 1235], ['2 KiB', 2200], ['42.1%', 0.422], ['3 ms', 3], ['–', undefined]]) {
    assert.throws(() => assertShows(text, '/it', { it: value }), text)
  }
})
