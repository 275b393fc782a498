package packages

// UserSettings returns the settings of this user's pip or npm outside any project, logins included.
// It returns none if a file cannot be read.
func UserSettings(kind Kind) map[string]string {
	if kind == NPM {
		config, _ := npmConfig()
		return config
	}
	entries, _ := pipEntries()
	return lastValues(entries)
}
