package tools

import (
	"fmt"
	"strings"

	"github.com/sable/sable/internal/base/headtail"
)

const (
	maxQuoted = 2000    // bytes of a file, in the answer to an edit that has no match
	maxPlaces = 100_000 // that are compared with such an edit
)

// nearMiss tells a model what to do about an edit that has no match.
func (e edit) nearMiss(text string) string {
	if binary([]byte(text[:min(len(text), maxFileText)])) {
		return "The file is binary; edit it with code."
	}
	text = foldLineEnds(text)
	done := ""
	if len(strings.TrimSpace(e.new)) > 0 && strings.Count(text, foldLineEnds(e.new)) == 1 {
		done = "The file already holds new_text."
	}
	first, count := closest(text, e.old)
	if count == 0 {
		return sentences(done, "Read the file again, and copy its text exactly, with its spaces and tabs.")
	}
	var quoted strings.Builder
	number := 0
	for line := range strings.Lines(text) {
		number++
		if number >= first && number < first+count {
			quoted.WriteString(line)
		}
	}
	return sentences(done, fmt.Sprintf("Spaces and tabs must match too. The closest text starts at line %d:\n%s",
		first, spell(headtail.Shorten(strings.TrimSuffix(quoted.String(), "\n"), maxQuoted, 0))))
}

// closest finds the run of lines that has the most in common with old, whatever their spaces. count is 0 if none has anything.
func closest(text, old string) (first, count int) {
	bare := func(line string) string { return strings.Join(strings.Fields(line), "") }
	places, lines := map[string]int{}, 0
	for line := range strings.Lines(old) {
		if _, again := places[bare(line)]; !again {
			places[bare(line)] = lines
		}
		lines++
	}
	// Each line of the file that is also in old speaks for the run that would put it in the same place.
	votes, best, number := map[int]int{}, 0, 0
	for line := range strings.Lines(text) {
		number++
		if len(line) > maxQuoted || len(votes) == maxPlaces {
			continue
		}
		line = bare(line)
		if place, ok := places[line]; ok {
			start := max(number-place, 1)
			votes[start] += len(line)
			if votes[start] > best {
				first, count, best = start, lines, votes[start]
			}
		}
	}
	return first, count
}
