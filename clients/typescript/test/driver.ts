// The conformance run's driver. clients/conformance/README.md describes its commands.

import { readFile, writeFile } from 'node:fs/promises'
import { createInterface } from 'node:readline'

import { type Answer, Filter, IdReader, IdWriter, type KeyType } from '../src/index.js'

const LETTERS: Record<Answer, string> = { absent: 'A', passes: 'P', odd_spelling: 'O', no_claim: 'N' }

async function readKeys (path: string): Promise<string[]> {
  return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(await readFile(path)).split('\n').slice(0, -1)
}

async function build (keys = '', out = '', keyType = '', rate = '', seed = ''): Promise<void> {
  const filter = await Filter.build(await readKeys(keys), { keyType: keyType as KeyType, rate: Number(rate), seed: Number(seed) })
  await writeFile(out, filter.toBytes())
}

async function query (file = '', keys = ''): Promise<void> {
  const filter = await Filter.fromBytes(await readFile(file))
  console.log((await readKeys(keys)).map(key => Number(filter.mayContain(key))).join(''))
}

async function follow (url = '', register?: string): Promise<void> {
  const writer = new IdWriter(url, { token: process.env.FORESTALL_TOKEN || undefined })
  await using reader = new IdReader(url, { token: process.env.FORESTALL_READ_TOKEN || undefined, register })
  const outcome = (call: Promise<void>) => call.then(() => 'ok', (error: Error) => `error ${error.message}`)

  function answer (command: string | undefined, words: string[]): string | Promise<string> {
    switch (command) {
      case 'check': return words.map(id => LETTERS[reader.check(id)]).join('')
      case 'announce': return outcome(writer.announce(words[0] ?? '', words.slice(1)))
      case 'committed': return outcome(writer.announceCommitted(words))
      case 'done': return outcome(writer.done(words))
      case 'status': {
        const { claimMs, absent, downloads, failures } = reader.status()
        return JSON.stringify({ claim_ms: claimMs, absent, downloads, failures })
      }
      default: throw new Error(`${command} is not a command`)
    }
  }

  for await (const line of createInterface({ input: process.stdin })) {
    const [command, ...words] = line.split(' ')
    console.log(await answer(command, words))
  }
}

const COMMANDS = new Map<string | undefined, (...args: string[]) => Promise<void>>(Object.entries({ build, query, follow }))
const [name, ...args] = process.argv.slice(2)
try {
  const command = COMMANDS.get(name)
  if (name === 'commands') console.log([...COMMANDS.keys()].join('\n'))
  else if (command === undefined) throw new Error(`${name} is not a command`)
  else await command(...args)
} catch (error) {
  console.error((error as Error).message)
  process.exitCode = 1
}
