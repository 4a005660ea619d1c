# Evaluates and frees code, so that different functions come to have the same addresses.

require_relative 'halt'

def run(round)
  number = format('%03d', round)
  eval("#{"\n" * (round % 7)}halt", binding, "#{'folder/' * 20}script#{number}", 1)
  Object.class_eval("class C#{number}; def m#{number} = halt; end", "class#{number}", round + 1)
  Object.const_get("C#{number}").new.send("m#{number}")
  Object.send(:remove_const, "C#{number}")
end

60.times do |round|
  run(round)
  round % 10 == 9 ? GC.compact : GC.start
end
