# Spins in a second Ractor, whose threads from 3.3 on share their pthreads.

Warning[:experimental] = false

def inside(is_busy)
  $stdout.syswrite("ready\n")
  nil while is_busy
end

ractor = Ractor.new { inside(true) }
ractor.respond_to?(:join) ? ractor.join : ractor.take
