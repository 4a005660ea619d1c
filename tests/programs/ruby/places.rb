# Halts in each kind of frame in turn.

require_relative 'halt'

module Walkable
  def walk = halt
  def self.start = halt

  module_function

  def shared = halt
end

module Syntax
  class Parser
    include Walkable

    def self.parse = new.feed

    def feed
      [1].each do
        [2].each { halt }
      end
    end
    alias eat feed

    def compare = [1].sort_by { halt }

    def match
      'a' =~ /a/
      halt
    end

    def recover
      raise 'expected'
    rescue RuntimeError
      halt
    end

    def evaluate = eval('[1].each { halt }', binding, 'template', 70)

    def inside_fiber = Fiber.new { walk }.resume

    def descend(depth) = depth.zero? ? halt : descend(depth - 1)

    def later = proc { halt }

    define_method(:defined) { halt }

    class << self
      def build = halt
    end
  end
end

class Größe
  def 測る = halt
end

# Its name is not its first instance variable, and others follow it.
Point = Struct.new(:x) do
  def move = halt
end
Point.instance_variable_set(:@later, 'Wrong'.freeze)

parser = Syntax::Parser.new
Syntax::Parser.parse
parser.eat
parser.walk
Walkable.start
Walkable.shared
Syntax::Parser.build
parser.compare
parser.match
parser.recover
parser.evaluate
parser.inside_fiber
parser.later.call
parser.defined
Größe.new.測る
Point.new.move
Class.new { def anonymous = halt }.new.anonymous
def parser.own = halt
parser.own
class Body
  halt
end
parser.descend(1000)
