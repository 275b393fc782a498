// Package version names this release of Sable.
package version

// Release is also the Python package's version, which a test checks.
const Release = "0.1.0"

// Stamp is what a guest tells its host, which refuses any other.
const Stamp = "sable-release-" + Release
