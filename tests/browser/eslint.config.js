import js from '@eslint/js'
import globals from 'globals'

// Some functions are sent to the browser to run there.
export default [js.configs.recommended, { languageOptions: { globals: { ...globals.node, ...globals.browser } } }]
