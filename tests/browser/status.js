// Opens the status page.
import assert from 'node:assert/strict'

import { PATIENCE_MS } from './servers.js'

/** The page must load nothing from elsewhere, break no rule of its policy, and throw nothing. */
export async function openStatus (t, browser, admin, options) {
  const page = await browser.newPage(options)
  const faults = []
  page.setDefaultTimeout(PATIENCE_MS)
  page.on('request', request => request.url().startsWith(`${admin}/`) || faults.push(request.url()))
  page.on('console', message => message.text().startsWith('Failed to load resource') || faults.push(message.text()))
  page.on('pageerror', error => faults.push(error.message))
  t.after(async () => {
    await page.close()
    assert.deepEqual(faults, [])
  })
  await page.goto(admin)
  await shows(page, '#state', 'Live')
  return page
}

export const shows = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor()
