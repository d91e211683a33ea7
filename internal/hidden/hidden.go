// Package hidden is the one way for the project's own packages to reach behind a public type.
//
// The type embeds a Field under an unexported alias. A Field has no exported method, so the type's API gains nothing,
// and only packages that may import this one can call Of.
package hidden

// A Field holds what a public type keeps from its users.
type Field[T any] struct{ value T }

func (f *Field[T]) field() *Field[T] { return f }

// A Holder is a pointer to whatever embeds a Field.
type Holder[T any] interface{ field() *Field[T] }

// New returns a Field that holds value.
func New[T any](value T) Field[T] { return Field[T]{value} }

// Of returns the value that h holds.
func Of[T any](h Holder[T]) *T { return &h.field().value }
