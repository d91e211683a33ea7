package hidden

import (
	"reflect"
	"sync"
)

// A Shelf holds one value of each type, for the layers above its owner, whose types the owner cannot name.
type Shelf struct{ values sync.Map }

// Shelve puts a value on the shelf, unless that has one of its type. It returns the one that is there.
func Shelve[T any](s *Shelf, value *T) *T {
	kept, _ := s.values.LoadOrStore(reflect.TypeFor[T](), value)
	return kept.(*T)
}

// Shelved returns the value of a type that has been shelved.
func Shelved[T any](s *Shelf) *T {
	kept, _ := s.values.Load(reflect.TypeFor[T]())
	return kept.(*T)
}
