//go:build !checked

package checked

// Enabled is true in a build with the tag "checked".
const Enabled = false
