// Package sable runs code that a language model wrote, without trusting it.
//
// [Open] makes a [Sandbox] isolated by a [Backend], such as the one in
// package native. A sandbox has limits, no network unless its [Spec] allows
// it, and a workspace. [Run] does all that for one script.
//
// A program that fails or hits a limit gives a [Result]. An error means that
// the request was refused or that the sandbox failed.
//
// Every back end starts the program sable-guest, which must be at SABLE_GUEST
// or beside the running program.
package sable
