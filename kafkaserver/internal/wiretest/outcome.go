package wiretest

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrorOf returns the first error anywhere in a response, or nil.
func ErrorOf(resp kmsg.Response) error {
	return kerr.ErrorForCode(firstCode(reflect.ValueOf(resp).Elem()))
}

func firstCode(v reflect.Value) (code int16) {
	switch v.Kind() {
	case reflect.Struct:
		if field := v.FieldByName("ErrorCode"); field.IsValid() {
			code = int16(field.Int())
		}
		for i := 0; i < v.NumField() && code == 0; i++ {
			code = firstCode(v.Field(i))
		}
	case reflect.Slice:
		for i := 0; v.Type().Elem().Kind() == reflect.Struct && i < v.Len() && code == 0; i++ {
			code = firstCode(v.Index(i))
		}
	}
	return code
}

// Err sends a request, and returns ErrorOf its response.
func (c *Client) Err(req kmsg.Request) error {
	c.T.Helper()
	return ErrorOf(Do[kmsg.Response](c, req))
}
