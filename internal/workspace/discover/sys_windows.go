package discover

import "io/fs"

// hasOtherNames is true, since Windows does not say.
func hasOtherNames(fs.FileInfo) bool { return true }
