package packages

import (
	"strings"
)

// npmPolicies are the settings, each with the value that means the same as leaving it out.
var npmPolicies = []struct{ name, unset string }{
	{"before", "null"}, {"min-release-age", "null"}, {"min-release-age-exclude", ""},
	{"ignore-scripts", "false"}, {"allow-scripts", ""}, {"strict-allow-scripts", "false"}, {"dangerously-allow-all-scripts", ""},
	{"allow-git", ""}, {"allow-remote", ""}, {"allow-file", ""}, {"allow-directory", ""},
	{"engine-strict", "false"}, {"strict-peer-deps", "false"}, {"tag", "latest"},
}

func npmSettings() (settings Settings, err error) {
	config, err := npmConfig()
	if err != nil {
		return nil, err
	}
	for _, policy := range npmPolicies {
		// A list has a line for each item, and npm takes commas too.
		value := strings.ReplaceAll(strings.TrimSpace(config[policy.name]), "\n", ",")
		if value != "" && value != policy.unset {
			settings = append(settings, policy.name+"="+value)
		}
	}
	return settings, nil
}
