package hosted

import (
	"bytes"
	"mime/multipart"
)

// WithGuest makes the call's body a multipart form of fields and then the guest's program.
func (call *Call) WithGuest(fields map[string]string, fileField string, program []byte) *Call {
	buffer := bytes.NewBuffer(make([]byte, 0, len(program)+1024)) // which takes all, so nothing here fails
	form := multipart.NewWriter(buffer)
	for name, value := range fields {
		_ = form.WriteField(name, value)
	}
	file, _ := form.CreateFormFile(fileField, "sable-guest")
	_, _ = file.Write(program)
	_ = form.Close()
	call.Body = buffer.Bytes()
	call.Header.Set("Content-Type", form.FormDataContentType())
	return call
}
