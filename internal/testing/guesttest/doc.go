// Package guesttest plays the host to a real sable-guest, with nothing but the protocol between
// them. It is for the guest's own tests, in a package whose TestMain is testenv.Main.
package guesttest
