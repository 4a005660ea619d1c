# Calls, yields, raises, evaluates, changes fibers and collects without end. The test knows who may call whom.

class Busy
  def leaf(number) = number.to_s

  def left(number) = leaf(number)

  def right(number) = [number, 1].each { |it| leaf(it) }

  def escape(number) = proc { leaf(number) }.call

  def throw_up = raise('expected')

  def recover
    throw_up
  rescue RuntimeError
    leaf(0)
  end

  def generate(number) = eval("left(#{number})", binding, 'generated', 100)

  def produce
    Fiber.yield(left(1)) while true
  end

  def run
    fiber = Fiber.new { produce }
    number = 0
    while (number += 1)
      left(number)
      right(number)
      escape(number)
      fiber.resume
      recover if number % 8 == 0
      generate(number) if number % 32 == 0
      GC.compact if number % 8192 == 0
    end
  end
end

$stdout.syswrite("ready\n")
Busy.new.run
