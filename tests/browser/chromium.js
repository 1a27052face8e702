// Starts the system's Chromium. CHROMIUM names it, if `chromium` is not on the PATH.
import { execFileSync } from 'node:child_process'

import { chromium } from 'playwright-core'

/** A browser that reaches only this machine: as 127.0.0.1, and by the names in `aliases`. */
export function launch (aliases = []) {
  const executablePath = process.env.CHROMIUM ?? execFileSync('sh', ['-c', 'command -v chromium']).toString().trim()
  const names = [...aliases.map(name => `MAP ${name} 127.0.0.1`), 'MAP * ~NOTFOUND', 'EXCLUDE 127.0.0.1']
  const args = ['--disable-gpu', '--disable-quic', '--no-proxy-server', `--host-resolver-rules=${names.join(', ')}`]
  return chromium.launch({ executablePath, args })
}
