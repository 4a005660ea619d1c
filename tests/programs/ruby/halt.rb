# What the programs beside this one share: they print where they are, and wait to be looked at.

$stdout.sync = true

# Methods that are written in C in some version. They have no frames for us, or have them in Ruby's own files.
IN_C = %w[call catch class_eval each eval fork instance_eval load loop map new require
          require_relative send sort_by times].freeze

# Prints the thread's id and its frames as Ruby sees them, from the caller outwards.
def report
  frames = caller_locations(1).reject { |frame| IN_C.include?(frame.label[/[^#.]*\z/]) }
  frames = frames.map { |frame| "#{frame.label}@#{frame.lineno}" }
  puts [File.basename(File.readlink('/proc/thread-self')), *frames].join("\t")
end

# Reports, and waits for a line. It is all on one line, so that the report has the line of the wait.
def halt = (report; puts 'ready'; $stdin.sysread(1))
