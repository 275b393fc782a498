// Package hosted is what sable-guest does first in a vendor's sandbox. It starts a second guest in the best isolation that
// the place allows, and joins that guest's stream to the host's resumable one. Package backend/hosted is the other side.
package hosted
