package api

// The limits on a JSON body. Decoding makes an object of every value, so their number is bounded too.
const (
	MaxBody   = 16 << 20
	maxDepth  = 32
	MaxValues = 50_000
)

// CheckShape bounds what decoding would build. It leaves the syntax to the decoder.
func CheckShape(data []byte) error {
	depth, values, quoted := 0, 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == ']' || c == '}':
			depth--
		case c == '[' || c == '{':
			depth++
			if depth > maxDepth {
				return InvalidRequest.Errorf("the body is nested more than %d deep; no route takes that", maxDepth)
			}
			values++
		case c == ',':
			values++
		}
		if values > MaxValues {
			return TooLarge.Errorf("the body has more than %d values; send such data in a file", MaxValues)
		}
	}
	return nil
}
