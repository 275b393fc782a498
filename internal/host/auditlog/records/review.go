package records

// Review is what a person did with a sandbox's changes. A long list comes in several records.
type Review struct {
	// Action is "applying" before the folder is touched, "applied" after, or "discarded". An undo has "undoing" and "undone",
	// with the changes that it makes, and "discarded_originals" says that none is possible any more.
	Action    string         `json:"action"`
	Workspace string         `json:"workspace"`
	User      int            `json:"uid"`
	Sandboxes []string       `json:"sandboxes"` // all that made the changes
	Files     []ReviewedFile `json:"files"`
}

// ReviewedFile is one change, by its path in the workspace.
type ReviewedFile struct {
	File
	Type    string `json:"type"`              // "file", "directory" or "link"
	Mode    string `json:"mode,omitempty"`    // in octal
	Refused string `json:"refused,omitempty"` // why it stays pending
}
