#!/usr/bin/env node
// `forestall-paths`: the build step as a command.

import { createRequire } from 'node:module'
import { parseArgs } from 'node:util'

import { messageOf } from '../errors.js'
import { writePathFilter } from './index.js'

const WARNINGS_MAX = 20
const HELP = `Make the path filter of a site's output folder, as forestall deploy does

Usage: forestall-paths DIR --output FILE [OPTIONS]

Options:
  -o, --output FILE     Where to write the filter. It is replaced in one step
      --seed S          The hash seed, below 2^53 [default: a random one]
      --allow-link DIR  Follow links that lead into this folder; repeatable
      --force           Take even a folder that has no files
  -h, --help            Print help
  -V, --version         Print version`

/** Returns what to do, or throws if the call is wrong. */
function parse (args: string[]): () => void | Promise<void> {
  const { values, positionals: [folder, extra] } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      output: { type: 'string', short: 'o' },
      seed: { type: 'string' },
      'allow-link': { type: 'string', multiple: true },
      force: { type: 'boolean' },
      help: { type: 'boolean', short: 'h' },
      version: { type: 'boolean', short: 'V' }
    }
  })
  if (values.help) return () => console.log(HELP)
  if (values.version) {
    return () => console.log('forestall-paths', (createRequire(import.meta.url)('forestall/package.json') as { version: string }).version)
  }
  const { output } = values
  if (folder === undefined || extra !== undefined || !output) throw new Error('name one folder, and a file with --output')
  const seed = values.seed === undefined ? undefined : Number(values.seed)
  if (values.seed !== undefined && !(/^[0-9]+$/.test(values.seed) && Number.isSafeInteger(seed))) {
    throw new Error('--seed takes a whole number below 2^53')
  }
  return async () => {
    const { files, warnings } = await writePathFilter(folder, output, { seed, allowLinks: values['allow-link'], allowEmpty: values.force })
    for (const warning of warnings.slice(-WARNINGS_MAX)) console.error(`warning: ${warning}`)
    if (warnings.length > WARNINGS_MAX) console.error(`warning: and ${warnings.length - WARNINGS_MAX} more links are left out`)
    console.log(`${output}: ${files} ${files === 1 ? 'path' : 'paths'}`)
  }
}

let action
try {
  action = parse(process.argv.slice(2))
  await action()
} catch (error) {
  console.error(`forestall-paths: ${messageOf(error)}${action === undefined ? '; see --help' : ''}`)
  process.exitCode = action === undefined ? 2 : 1
}
