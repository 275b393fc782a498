//go:build unix

package conformance

import "testing"

func TestOnlyAReleaseWithAnEarlyDateIsExcused(t *testing.T) {
	for version, want := range map[string]bool{
		"runsc version 0.0~20221219.0\nspec: 1.0.2-dev\n":  true,
		"runsc version release-20251118.0\n":               true,
		"runsc version release-20260105.0-27-gac416763d\n": false,
		"runsc version VERSION_MISSING\n":                  false,
		"":                                                 false,
	} {
		if got := releasedBefore(version, "20251201"); got != want {
			t.Errorf("%q: got %v", version, got)
		}
	}
}
