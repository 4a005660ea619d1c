# Halts on each line of a method whose index of lines has several blocks.

require_relative 'halt'

lines = Array.new(300) { |index| "x = #{Array.new(index % 5 + 1, 'x').join(' * ')}; halt" }
eval("def long(x)\n#{lines.join("\n")}\nend", binding, 'long', 1)
long(1)
